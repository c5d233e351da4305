// The twins of ../wide_io.cpp.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

func init() {
	maps.Copy(workloads, map[string]workload{
		"churn":     {4000, "ns/op", timed(converse(plain, 1))},
		"bulk":      {10_000, "ns/op", timed(bulk(plain))},
		"tls-churn": {400, "ns/op", timed(converse(secure, 1))},
		"tls-echo":  {40_000, "ns/op", timed(converse(secure, 1_000_000))},
		"tls-bulk":  {4000, "ns/op", timed(bulk(secure))},
		"udp":       {40_000, "ns/op", timed(udp)},
		"filewrite": {20_000, "ns/op", timed(appendPages(false))},
		"filesync":  {200, "ns/op", timed(appendPages(true))},
		"one-p50":   {10_000, "us", latency(1, 500)},
		"one-p99":   {10_000, "us", latency(1, 990)},
		"one-p999":  {10_000, "us", latency(1, 999)},
		"many-p50":  {40_000, "us", latency(1000, 500)},
		"many-p99":  {40_000, "us", latency(1000, 990)},
		"many-p999": {40_000, "us", latency(1000, 999)},
	})
}

type layer struct {
	dial  func(address string) net.Conn
	greet func(client net.Conn) net.Conn
}

var plain = layer{
	func(address string) net.Conn { return must(net.Dial("tcp", address)) },
	func(client net.Conn) net.Conn { return client },
}

var secure = layer{
	func(address string) net.Conn { return tls.Client(plain.dial(address), config()) },
	func(client net.Conn) net.Conn { return tls.Server(client, config()) },
}

// The key exchange is held to X25519, which every OpenSSL has too.
var config = sync.OnceValue(func() *tls.Config {
	pem := must(os.ReadFile(os.Getenv("BENCH_CERTIFICATE")))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return &tls.Config{
		Certificates:     []tls.Certificate{must(tls.X509KeyPair(pem, pem))},
		RootCAs:          roots,
		ServerName:       "localhost",
		CurvePreferences: []tls.CurveID{tls.X25519},
	}
})

func serveEcho(over layer) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for {
			go func(peer net.Conn) {
				defer peer.Close()
				buffer := make([]byte, 64)
				for {
					count, err := peer.Read(buffer)
					if err != nil {
						return
					}
					must(peer.Write(buffer[:count]))
				}
			}(over.greet(must(listener.Accept())))
		}
	}()
	return listener.Addr().String()
}

func roundTrip(server net.Conn, bytes []byte) {
	must(server.Write(bytes))
	must(io.ReadFull(server, bytes))
}

func converse(over layer, trips int) func(int) {
	return func(n int) {
		address := serveEcho(over)
		together(20, func(int) {
			bytes := make([]byte, 64)
			for left := n / 20; left > 0; left -= trips {
				server := over.dial(address)
				for range min(left, trips) {
					roundTrip(server, bytes)
				}
				server.Close()
			}
		})
	}
}

func bulk(over layer) func(int) {
	return func(n int) {
		const block = 65536
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		go func() {
			server := over.dial(listener.Addr().String())
			defer server.Close()
			bytes := make([]byte, block)
			for range n {
				must(server.Write(bytes))
			}
		}()
		peer, buffer, total := over.greet(must(listener.Accept())), make([]byte, block), 0
		for err := error(nil); err == nil; {
			var count int
			count, err = peer.Read(buffer)
			total += count
		}
		check(total, n*block)
	}
}

func udp(n int) {
	bind := func() *net.UDPConn { return must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})) }
	server := bind()
	go func() {
		bytes := make([]byte, 64)
		for {
			_, from, _ := server.ReadFromUDPAddrPort(bytes)
			must(server.WriteToUDPAddrPort(bytes, from))
		}
	}()
	address := server.LocalAddr().(*net.UDPAddr).AddrPort()
	together(20, func(int) {
		client, bytes := bind(), make([]byte, 64)
		for range n / 20 {
			must(client.WriteToUDPAddrPort(bytes, address))
			size, _, _ := client.ReadFromUDPAddrPort(bytes)
			check(size, 64)
		}
	})
}

func appendPages(synced bool) func(int) {
	return func(n int) {
		file := must(os.CreateTemp("", "wide"))
		defer file.Close()
		os.Remove(file.Name())
		page := make([]byte, 4096)
		for range n {
			must(file.Write(page))
			if synced {
				must(0, file.Sync())
			}
		}
		check(int(must(file.Stat()).Size()), n*4096)
	}
}

func latency(clients, perThousand int) func(int) float64 {
	return func(n int) float64 {
		address, each := serveEcho(plain), n/clients
		times := make([]time.Duration, each*clients)
		servers := make([]net.Conn, clients)
		for i := range servers {
			servers[i] = must(net.Dial("tcp", address))
		}
		began := time.Now()
		together(clients, func(me int) {
			bytes := make([]byte, 64)
			for i := range each {
				if clients > 1 {
					time.Sleep(time.Until(began.Add(time.Duration((i+1)*10_000+me*10) * time.Microsecond)))
				}
				start := time.Now()
				roundTrip(servers[me], bytes)
				times[me*each+i] = time.Since(start)
			}
		})
		slices.Sort(times)
		return float64(times[len(times)*perThousand/1000].Nanoseconds()) / 1000
	}
}
