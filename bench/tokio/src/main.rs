//! The Tokio side of the yardstick: `yardstick WORKLOAD PROCS [SIZE]`, see ../README.md.
//! Tokio has no unbuffered or multi-consumer channel: capacity 1 stands in, and `mpmc` is absent.
use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{channel, Receiver, Sender};
use tokio::sync::{Mutex, Notify, Semaphore};

struct Latch(AtomicUsize, Notify);

impl Latch {
    fn leak(count: usize) -> &'static Latch {
        Box::leak(Box::new(Latch(AtomicUsize::new(count), Notify::new())))
    }
    fn done(&self) {
        if self.0.fetch_sub(1, AcqRel) == 1 {
            self.1.notify_one();
        }
    }
}

async fn together<F: Future<Output = ()> + Send + 'static>(count: usize, body: impl Fn() -> F) {
    let tasks: Vec<_> = (0..count).map(|_| tokio::spawn(body())).collect();
    for task in tasks {
        task.await.unwrap();
    }
}

async fn spawn(n: usize) {
    let latch = Latch::leak(n);
    for _ in 0..n {
        tokio::spawn(async move { latch.done() });
    }
    latch.1.notified().await;
}

async fn yield_now(n: usize) {
    together(100, || async move {
        for _ in 0..n / 100 {
            tokio::task::yield_now().await;
        }
    })
    .await
}

fn chain(length: usize) -> (Sender<usize>, Receiver<usize>) {
    let (first, mut last) = channel(1);
    for _ in 0..length {
        let (out, next) = channel(1);
        let mut input = std::mem::replace(&mut last, next);
        tokio::spawn(async move {
            while let Some(v) = input.recv().await {
                out.send(v + 1).await.unwrap();
            }
        });
    }
    (first, last)
}

async fn circulate(length: usize, laps: usize) {
    let (first, mut last) = chain(length);
    let mut v = 0;
    for _ in 0..laps {
        first.send(v).await.unwrap();
        v = last.recv().await.unwrap();
    }
    assert_eq!(v, length * laps);
}

async fn select(n: usize) {
    let [mut a, mut b, mut c, mut d] = [(); 4].map(|_| {
        let (out, input) = channel(64);
        tokio::spawn(async move {
            for i in 0..n / 4 {
                out.send(i).await.unwrap();
            }
        });
        input
    });
    let mut sum = 0;
    for _ in 0..n / 4 * 4 {
        sum += tokio::select! {
            Some(v) = a.recv() => v,
            Some(v) = b.recv() => v,
            Some(v) = c.recv() => v,
            Some(v) = d.recv() => v,
        };
    }
    assert_eq!(sum, 2 * (n / 4) * (n / 4 - 1));
}

async fn mutex(n: usize) {
    let count = Arc::new(Mutex::new(0));
    together(100, || {
        let count = count.clone();
        async move {
            for _ in 0..n / 100 {
                *count.lock().await += 1;
            }
        }
    })
    .await;
    assert_eq!(*count.lock().await, n / 100 * 100);
}

fn skynet_node(out: Sender<usize>, first: usize, size: usize) {
    tokio::spawn(async move {
        let mut sum = first;
        if size > 1 {
            let (to_parent, mut children) = channel(10);
            for i in 0..10 {
                skynet_node(to_parent.clone(), first + i * size / 10, size / 10);
            }
            sum = 0;
            for _ in 0..10 {
                sum += children.recv().await.unwrap();
            }
        }
        out.send(sum).await.unwrap();
    });
}

async fn skynet(n: usize) {
    let (out, mut root) = channel(1);
    skynet_node(out, 0, n);
    assert_eq!(root.recv().await, Some(n * (n - 1) / 2));
}

fn fib(n: usize) -> Pin<Box<dyn Future<Output = usize> + Send>> {
    Box::pin(async move {
        if n < 2 {
            return n;
        }
        let left = tokio::spawn(fib(n - 1));
        fib(n - 2).await + left.await.unwrap()
    })
}

async fn fork_join(n: usize) -> (f64, &'static str) {
    let (want, next) = (0..n).fold((0, 1), |(a, b), _| (b, a + b));
    timed(next - 1, |_| async move { assert_eq!(fib(n).await, want) }).await
}

async fn timeout(n: usize) {
    together(100, || async move {
        let (ask, mut answer) = chain(1);
        let mut v = 0;
        for _ in 0..n / 100 {
            ask.send(v).await.unwrap();
            let reply = tokio::time::timeout(Duration::from_secs(60), answer.recv());
            v = reply.await.unwrap().unwrap();
        }
        assert_eq!(v, n / 100);
    })
    .await
}

async fn echo(n: usize) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut conn, _)) = listener.accept().await {
            conn.set_nodelay(true).unwrap();
            tokio::spawn(async move {
                let mut buffer = vec![0; 4096];
                while let Ok(got @ 1..) = conn.read(&mut buffer).await {
                    conn.write_all(&buffer[..got]).await.unwrap();
                }
            });
        }
    });
    together(100, || async move {
        let mut conn = TcpStream::connect(address).await.unwrap();
        conn.set_nodelay(true).unwrap();
        let (mut out, mut input) = ([0; 64], [0; 64]);
        for i in 0..n / 100 {
            out[0] = i as u8;
            conn.write_all(&out).await.unwrap();
            conn.read_exact(&mut input).await.unwrap();
            assert_eq!(input[0], out[0]);
        }
    })
    .await
}

fn resident_bytes() -> f64 {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    statm.split(' ').nth(1).unwrap().parse::<f64>().unwrap() * 4096.0
}

async fn parked(n: usize) -> f64 {
    static GATE: Semaphore = Semaphore::const_new(0);
    let before = resident_bytes();
    let started = Latch::leak(n);
    for _ in 0..n {
        tokio::spawn(async move {
            started.done();
            drop(GATE.acquire().await);
        });
    }
    started.1.notified().await;
    (resident_bytes() - before) / n as f64
}

async fn timed<F: Future>(n: usize, work: impl FnOnce(usize) -> F) -> (f64, &'static str) {
    let start = Instant::now();
    work(n).await;
    (start.elapsed().as_nanos() as f64 / n as f64, "ns/op")
}

async fn measure(name: String, size: Option<usize>) {
    let n = |default| size.unwrap_or(default);
    let (value, unit) = match name.as_str() {
        "spawn" => timed(n(1_000_000), spawn).await,
        "yield" => timed(n(2_000_000), yield_now).await,
        "pingpong" => timed(n(1_000_000), |n| circulate(1, n)).await,
        "ring" => timed(n(2_000_000), |n| circulate(1000, n / 1000)).await,
        "select" => timed(n(2_000_000), select).await,
        "mutex" => timed(n(4_000_000), mutex).await,
        "skynet" => timed(n(1_000_000), skynet).await,
        "forkjoin" => fork_join(n(30)).await,
        "timeout" => timed(n(1_000_000), timeout).await,
        "echo" => timed(n(200_000), echo).await,
        "parked" => (parked(n(1_000_000)).await, "bytes"),
        _ => std::process::exit(2),
    };
    println!("{name} {value:.1} {unit}");
    std::process::exit(0);
}

fn main() {
    let args: Vec<String> = std::env::args().collect();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(args[2].parse().unwrap())
        .enable_all()
        .build()
        .unwrap();
    let size = args.get(3).map(|text| text.parse().unwrap());
    runtime
        .block_on(runtime.spawn(measure(args[1].clone(), size)))
        .unwrap();
}
