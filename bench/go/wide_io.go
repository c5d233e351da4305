// The twins of ../wide_io.cpp.
package main

import (
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"time"
)

func init() {
	maps.Copy(workloads, map[string]workload{
		"churn":     {4000, "ns/op", timed(churn)},
		"bulk":      {10_000, "ns/op", timed(bulk)},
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

func serveEcho() string {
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
			}(must(listener.Accept()))
		}
	}()
	return listener.Addr().String()
}

func roundTrip(server net.Conn, bytes []byte) {
	must(server.Write(bytes))
	must(io.ReadFull(server, bytes))
}

func churn(n int) {
	address := serveEcho()
	together(20, func(int) {
		bytes := make([]byte, 64)
		for range n / 20 {
			server := must(net.Dial("tcp", address))
			roundTrip(server, bytes)
			server.Close()
		}
	})
}

func bulk(n int) {
	const block = 65536
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		server := must(net.Dial("tcp", listener.Addr().String()))
		defer server.Close()
		bytes := make([]byte, block)
		for range n {
			must(server.Write(bytes))
		}
	}()
	peer, buffer, total := must(listener.Accept()), make([]byte, block), 0
	for count, err := peer.Read(buffer); err == nil; count, err = peer.Read(buffer) {
		total += count
	}
	check(total, n*block)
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
		address, each := serveEcho(), n/clients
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
