//! A sandboxed command's sockets and processes.

use std::{
    io,
    net::TcpListener,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram, UnixListener},
    },
    process::{Command, Stdio},
    time::Duration,
};

use headstart::event::EventKind;

use super::*;
use crate::shell::assert_dead;

#[tokio::test]
#[ignore = "needs bubblewrap and python3"]
async fn no_socket_of_the_host_can_be_reached() {
    let folder = Folder::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let inside = UnixListener::bind(folder.path("stream")).unwrap();
    let beside = UnixListener::bind(folder.path("../stream")).unwrap();
    let datagram = UnixDatagram::bind(folder.path("../datagram")).unwrap();
    let name = format!("headstart-test-{}", std::process::id());
    let nameless =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();

    let python = |code: &str| format!("python3 -c 'from socket import *; {code}'");
    let commands = [
        format!("echo hi > /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port()),
        python(r#"socket(AF_UNIX).connect("stream")"#),
        python(r#"socket(AF_UNIX).connect("../stream")"#),
        python(&format!(r#"socket(AF_UNIX).connect("\0{name}")"#)),
        python(r#"socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b"hi", "../datagram")"#),
    ];
    assert_stopped(&folder, &bypass(), &commands.each_ref().map(String::as_str)).await;

    tcp.set_nonblocking(true).unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    for listener in [&inside, &beside, &nameless] {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
    datagram.set_nonblocking(true).unwrap();
    assert_eq!(datagram.recv(&mut [0; 2]).unwrap_err().kind(), io::ErrorKind::WouldBlock);

    // The same commands do reach these servers when there is no sandbox.
    for command in &commands {
        let result = result_with(&folder, Bash::new(), command).await;
        assert_eq!(result.status, CallStatus::Finished, "{command}: {}", result.text());
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap and python3"]
async fn a_command_has_a_loopback_of_its_own_and_no_other_interface() {
    let code = r#"from socket import *
server = create_server(("127.0.0.1", 0))
create_connection(server.getsockname()).send(b"tcp")
one, other = socketpair()
one.send(b"pair")
print(server.accept()[0].recv(9), other.recv(9))"#;
    let folder = Folder::new().file("serve.py", code);
    assert_eq!(output(&folder, "python3 serve.py").await, "b'tcp' b'pair'\n");
    assert_eq!(output(&folder, "tail -n +2 /proc/net/route | wc -l").await, "0\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_process_of_the_host_cannot_be_signalled_or_seen() {
    let folder = Folder::new();
    let mut sleeper =
        tokio::process::Command::new("sleep").arg("300").kill_on_drop(true).spawn().unwrap();
    let id = sleeper.id().unwrap();
    assert_stopped(&folder, &bypass(), &[&format!("kill -9 {id}")]).await;
    assert_eq!(output(&folder, &format!("test -e /proc/{id} || echo unseen")).await, "unseen\n");
    assert!(sleeper.try_wait().unwrap().is_none());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn an_interrupted_command_has_time_to_tidy_up() {
    let folder = Folder::new();
    let command = "trap 'echo yes > new; mv new tidied; exit' TERM; sleep 60 & echo ready; wait";
    let session = agent(&folder, sandboxed(), [sh(command)]).build().unwrap().session();
    let mut run = session.send("Go.");
    while let Some(event) = run.next().await {
        if let EventKind::CallProgress { .. } = event.kind {
            session.interrupt();
        }
    }
    assert_eq!(folder.awaited("tidied").await, "yes\n");
}

/// The host's ids of the processes whose command line starts with `name`.
fn ids_of(name: &str) -> String {
    let found = Command::new("pgrep").args(["-f", &format!("^{name}")]).output().unwrap();
    String::from_utf8(found.stdout).unwrap()
}

/// Starts a daemon called `name`, in a session of its own, and waits until it runs.
fn daemon(name: &str) -> String {
    format!(
        "setsid bash -c 'exec -a {name} sleep 300' >/dev/null 2>&1 &
         until pgrep -f ^{name} >/dev/null; do sleep 0.01; done"
    )
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn even_a_daemon_has_ended_when_the_call_does() {
    let name = format!("headstart-daemon-{}", std::process::id());
    let text = output(&Folder::new(), &daemon(&name)).await;
    assert!(text.contains("left running were killed"), "{text}");
    assert_eq!(ids_of(&name), "");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn not_even_a_daemon_outlives_a_host_that_is_killed() {
    let name = |host: u32| format!("headstart-orphan-{host}");
    if let Some(home) = inherited_folder() {
        let command = format!("{}; touch began; sleep 300", daemon(&name(std::process::id())));
        let agent = agent(&Folder::new(), sandboxed(), [sh(&command)]);
        let agent = agent.context(headstart_tools::Workspace::new(home).unwrap());
        let ended = tokio::time::timeout(Duration::from_secs(100), run(agent)).await;
        panic!("the host was not killed: {:?}", ended.map(|outcome| results(&outcome)));
    }
    let folder = Folder::new();
    let mut host = rerun("processes::not_even_a_daemon_outlives_a_host_that_is_killed", &folder);
    let mut host = host.env("TMPDIR", folder.path("")).stdout(Stdio::null()).spawn().unwrap();
    folder.awaited("began").await;
    let ids = ids_of(&name(host.id().unwrap()));
    assert_eq!(ids.lines().count(), 1);
    host.kill().await.unwrap();
    assert_dead(&ids).await;
}
