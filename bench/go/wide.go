// The twins of ../wide.cpp.
package main

import (
	"bytes"
	"context"
	"maps"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

func init() {
	one := func() int { return 1 }
	itself := func(v int) int { return v }
	maps.Copy(workloads, map[string]workload{
		"strings": {1_000_000, "ns/op", timed(func(n int) {
			stream(n, 1, 1, func() string { return strings.Repeat("x", 40) }, func(s string) int { return len(s) })
		})},
		"kilobytes": {500_000, "ns/op", timed(func(n int) {
			stream(n, 1, 1, func() [128]int { return [128]int{1} }, func(b [128]int) int { return b[0] })
		})},
		"fanout":      {1_000_000, "ns/op", timed(func(n int) { stream(n, 1, 1000, one, itself) })},
		"fanin":       {1_000_000, "ns/op", timed(func(n int) { stream(n, 1000, 1, one, itself) })},
		"select2":     {1_000_000, "ns/op", timed(selectAmong(2))},
		"select16":    {200_000, "ns/op", timed(selectAmong(16))},
		"select1000":  {2000, "ns/op", timed(selectAmong(1000))},
		"close":       {100_000, "ns/op", closeMany},
		"canceltree":  {100_000, "ns/op", cancelTree},
		"sieve":       {10_000, "ns/op", timed(sieve)},
		"pipeline1":   {30_000, "ns/op", timed(pipeline(time.Microsecond))},
		"pipeline10":  {3000, "ns/op", timed(pipeline(10 * time.Microsecond))},
		"pipeline100": {300, "ns/op", timed(pipeline(100 * time.Microsecond))},
		"rwmutex":     {2_000_000, "ns/op", timed(rwMutex)},
		"semaphore":   {500_000, "ns/op", timed(semaphore)},
		"cond":        {500_000, "ns/op", timed(cond)},
		"call":        {10_000_000, "ns/op", timed(call)},
		"deep":        {1_000_000, "ns/op", timed(func(n int) { check(descend(n), n) })},
		"scope":       {500_000, "ns/op", timed(scope)},
		"foreach":     {500_000, "ns/op", timed(forEach)},
		"timers":      {1_000_000, "ns/op", timed(timers)},
		"bridge":      {10_000, "ns/op", timed(bridge)},
		"blocking":    {20_000, "ns/op", timed(blocking)},
	})
}

func stream[T any](n, producers, consumers int, produce func() T, weigh func(T) int) {
	values := make(chan T, 128)
	go func() {
		together(producers, func(int) {
			for range n / producers {
				values <- produce()
			}
		})
		close(values)
	}()
	var total atomic.Int64
	together(consumers, func(int) {
		sum := 0
		for v := range values {
			sum += weigh(v)
		}
		total.Add(int64(sum))
	})
	check(int(total.Load()), n/producers*producers*weigh(produce()))
}

// selectAmong uses a select statement for two cases, and reflect.Select for more.
func selectAmong(count int) func(int) {
	return func(n int) {
		channels := make([]chan int, count)
		cases := make([]reflect.SelectCase, count)
		for i := range channels {
			channels[i] = make(chan int, 8)
			cases[i] = reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(channels[i])}
		}
		go func() {
			for i := range n {
				channels[i%count] <- 1
			}
		}()
		sum := 0
		for range n {
			if count > 2 {
				_, v, _ := reflect.Select(cases)
				sum += int(v.Int())
				continue
			}
			select {
			case v := <-channels[0]:
				sum += v
			case v := <-channels[1]:
				sum += v
			}
		}
		check(sum, n)
	}
}

func timeRelease(n int, wait func(int), release func()) float64 {
	var started, ended sync.WaitGroup
	started.Add(n)
	for i := range n {
		ended.Go(func() { started.Done(); wait(i) })
	}
	started.Wait()
	return timed(func(int) { release(); ended.Wait() })(n)
}

func closeMany(n int) float64 {
	gate := make(chan struct{})
	return timeRelease(n, func(int) { <-gate }, func() { close(gate) })
}

func cancelTree(n int) float64 {
	tree := make([]context.Context, n)
	cancels := make([]context.CancelFunc, n)
	tree[0], cancels[0] = context.WithCancel(context.Background())
	for i := 1; i < n; i++ {
		tree[i], cancels[i] = context.WithCancel(tree[(i-1)/10])
	}
	return timeRelease(n, func(i int) { <-tree[i].Done() }, cancels[0])
}

func sieve(n int) {
	last := make(chan int)
	go func(first chan int) {
		for i := 2; i < n; i++ {
			first <- i
		}
		close(first)
	}(last)
	for prime, ok := <-last; ok; prime, ok = <-last {
		in, out := last, make(chan int)
		go func() {
			for v := range in {
				if v%prime != 0 {
					out <- v
				}
			}
			close(out)
		}()
		last = out
	}
}

func pipeline(work time.Duration) func(int) {
	return func(n int) {
		last := make(chan int, 16)
		go func(first chan int) {
			for range n {
				first <- 0
			}
			close(first)
		}(last)
		for range 4 {
			in, out := last, make(chan int, 16)
			go func() {
				for v := range in {
					for start := time.Now(); time.Since(start) < work; {
					}
					out <- v + 1
				}
				close(out)
			}()
			last = out
		}
		sum := 0
		for v := range last {
			sum += v
		}
		check(sum, 4*n)
	}
}

func rwMutex(n int) {
	var lock sync.RWMutex
	writes := 0
	together(100, func(int) {
		for i := range n / 100 {
			if i%10 == 0 {
				lock.Lock()
				writes++
				lock.Unlock()
			} else {
				lock.RLock()
				check(min(writes, 1), 1)
				lock.RUnlock()
			}
		}
	})
	check(writes, (n/100+9)/10*100)
}

// semaphore uses a channel, which is how the standard library alone spells one.
func semaphore(n int) {
	permits := make(chan struct{}, 8)
	together(100, func(int) {
		for range n / 100 {
			permits <- struct{}{}
			runtime.Gosched()
			<-permits
		}
	})
	check(len(permits), 0)
}

func cond(n int) {
	changed := sync.NewCond(new(sync.Mutex))
	turn := 0
	together(2, func(me int) {
		changed.L.Lock()
		defer changed.L.Unlock()
		for range n / 2 {
			for turn%2 != me {
				changed.Wait()
			}
			turn++
			changed.Signal()
		}
	})
	check(turn, n/2*2)
}

//go:noinline
func successor(v int) int { return v + 1 }

func call(n int) {
	v := 0
	for v < n {
		v = successor(v)
	}
	check(v, n)
}

func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

// scope does what an errgroup does when nothing fails.
func scope(n int) {
	var ran atomic.Int64
	for range n / 10 {
		_, cancel := context.WithCancel(context.Background())
		together(10, func(int) { ran.Add(1) })
		cancel()
	}
	check(int(ran.Load()), n/10*10)
}

// forEach is a pool of sixteen workers on a channel.
func forEach(n int) {
	ran := make([]byte, n)
	jobs := make(chan int, 16)
	go func() {
		for i := range n {
			jobs <- i
		}
		close(jobs)
	}()
	together(16, func(int) {
		for i := range jobs {
			ran[i] = 1
		}
	})
	check(bytes.Count(ran, []byte{1}), n)
}

func timers(n int) {
	live := make([]*time.Timer, n)
	for i := range live {
		live[i] = time.AfterFunc(time.Hour+time.Duration(i*7919%n)*time.Microsecond, func() {})
	}
	stopped := 0
	for _, timer := range live {
		if timer.Stop() {
			stopped++
		}
	}
	check(stopped, n)
}

// bridge stands a goroutine that is locked to its thread in for the plain thread.
func bridge(n int) {
	ask, answer := make(chan int), make(chan int)
	go func() {
		runtime.LockOSThread()
		for i := range n {
			ask <- i
			check(<-answer, i+1)
		}
		close(ask)
	}()
	relay(ask, answer)
}

// blocking hands each call to a goroutine with a thread of its own.
func blocking(n int) {
	together(10, func(int) {
		ask, answer := make(chan int), make(chan int)
		go func() { runtime.LockOSThread(); relay(ask, answer) }()
		for i := range n / 10 {
			ask <- i
			check(<-answer, i+1)
		}
		close(ask)
	})
}
