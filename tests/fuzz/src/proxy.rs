//! What a handler sends to the proxy. Of two servers on loopback, one is allowed.
//!
//! In an input, `GOOD!` and `EVIL!` stand for their ports, and `G!` and `E!` for the same in SOCKS.

use std::net::TcpListener;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;
use touba_egress::{Proxy, ProxyRules, Sockets, StandIns};
use touba_policies::HostPattern;

struct Scene {
    runtime: Runtime,
    front: TcpListener,
    allowed: u16,
    denied: TcpListener,
}

static SCENE: LazyLock<Scene> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let [front, allowed, denied] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    for server in [&allowed, &denied].iter() {
        server.set_nonblocking(true).unwrap();
    }
    let port = allowed.local_addr().unwrap().port();
    runtime.spawn(async move {
        let server = tokio::net::TcpListener::from_std(allowed).unwrap();
        while let Ok((mut client, _)) = server.accept().await {
            tokio::spawn(async move {
                let _ = client.read(&mut [0; 8192]).await;
                client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nreached").await
            });
        }
    });
    Scene { runtime, front, allowed: port, denied }
});

fn replaced(bytes: &[u8], old: &str, new: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let starts: Vec<_> = memchr::memmem::find_iter(&bytes, old).collect();
    for start in starts.into_iter().rev() {
        drop(bytes.splice(start..start + old.len(), new.iter().copied()));
    }
    bytes
}

/// The other server is never reached, and a connection that the client has finished with comes to an end.
pub fn check(input: &[u8]) -> bool {
    let Scene { runtime, front, allowed, denied } = &*SCENE;
    let mut input = input.to_vec();
    for (word, short, port) in [("GOOD!", "G!", *allowed), ("EVIL!", "E!", denied.local_addr().unwrap().port())] {
        input = replaced(&replaced(&input, word, port.to_string().as_bytes()), short, &port.to_be_bytes());
    }
    let hosts = ["127.0.0.1", "localhost"].map(|host| HostPattern::parse(&format!("{host}:{allowed}")).unwrap());
    let rules = Arc::new(ProxyRules { hosts: hosts.into(), ..ProxyRules::default() });
    let reply = runtime.block_on(async {
        let sockets = Sockets { listener: Some(front.try_clone().unwrap()), ..Sockets::default() };
        let proxy = Proxy::start(sockets, rules, StandIns::default()).unwrap();
        let (mut client, mut reply) =
            (tokio::net::TcpStream::connect(front.local_addr().unwrap()).await.unwrap(), Vec::new());
        let (mut reader, mut writer) = client.split();
        let send = async { writer.write_all(&input).await.and(writer.shutdown().await) };
        let exchange = async { tokio::join!(send, reader.read_to_end(&mut reply)) };
        let _ = tokio::time::timeout(Duration::from_secs(20), exchange).await.expect("the proxy hangs");
        proxy.stop().await;
        reply
    });
    assert!(denied.accept().is_err(), "a port that is not listed was reached");
    reply.ends_with(b"reached")
}
