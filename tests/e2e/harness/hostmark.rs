//! Runs the real hostmark binary, as a command or as a server.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{Https, Pki, Scratch, eventually, free_port, until};

/// Returns a command for the binary under test. Its environment is empty, so that none of the
/// developer's settings reach it.
pub fn hostmark() -> Command {
    let release = std::env::var_os("HOSTMARK_BENCH_BINARY");
    let mut command = Command::new(release.unwrap_or(env!("CARGO_BIN_EXE_hostmark").into()));
    command.env_clear();
    command
}

/// Returns a process's peak resident memory, unless it has ended. It works only on Linux.
fn peak_megabytes(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<f64>().unwrap() * 1024.0 / 1e6)
}

/// Runs a command whose standard output is not needed. Returns its standard error, and the peak of
/// its resident memory up to its last few milliseconds.
pub fn run_to_peak(command: &mut Command) -> (String, f64) {
    let (dir, mut peak) = (Scratch::new(), 0.0);
    let log = File::create(dir.path("log")).unwrap();
    let mut child = command.stdout(Stdio::null()).stderr(log).spawn().unwrap();
    while let Some(so_far) = peak_megabytes(child.id()) {
        peak = so_far;
        thread::sleep(Duration::from_millis(5));
    }
    child.wait().unwrap();
    (fs::read_to_string(dir.path("log")).unwrap(), peak)
}

/// A running `hostmark webhook` or `hostmark controller`. Dropping it kills the process, and prints
/// the end of its log if the test failed.
pub struct Server {
    child: Child,
    pub admin_port: u16,
    dir: Scratch,
}

impl Server {
    /// Starts the command, with its admin port on a free port and its log in a file.
    pub fn spawn(command: &mut Command) -> Self {
        let admin_port = free_port();
        Self::spawn_as_is(command.arg(format!("--admin-listen=127.0.0.1:{admin_port}")), admin_port)
    }

    /// Like [`Self::spawn`], for a command that has chosen its own admin port.
    pub fn spawn_as_is(command: &mut Command, admin_port: u16) -> Self {
        let dir = Scratch::new();
        let child = command.stderr(File::create(dir.path("log")).unwrap()).spawn().unwrap();
        Self { child, admin_port, dir }
    }

    /// Waits until `/readyz` succeeds.
    pub async fn ready(self) -> Self {
        until(async || self.probe("/readyz").await).await;
        self
    }

    /// Returns whether a path of the admin port answers 200.
    pub async fn probe(&self, path: &str) -> bool {
        self.admin(path).await.is_some_and(|(status, _)| status == 200)
    }

    /// Returns the status and body for a path of the admin port, or `None` if the port does not
    /// answer.
    pub async fn admin(&self, path: &str) -> Option<(u16, String)> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.admin_port)).await.ok()?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
        let mut response = String::new();
        stream.read_to_string(&mut response).await.ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    }

    pub async fn metrics(&self) -> String {
        self.admin("/metrics").await.unwrap().1
    }

    /// Returns the value of one metric series. Name it as `/metrics` does, without the `hostmark_`
    /// prefix.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        let (metrics, prefix) = (self.metrics().await, format!("hostmark_{series} "));
        metrics.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    /// Waits until the log contains these words.
    pub async fn logs(&self, words: &str) {
        eventually(async || self.log(), |log| log.contains(words)).await;
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path("log")).unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn peak_megabytes(&self) -> f64 {
        peak_megabytes(self.child.id()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for the process to end, and returns its exit code, or `None` if a signal killed it.
    pub async fn exit_code(&mut self) -> Option<i32> {
        eventually(async || self.child.try_wait().unwrap(), Option::is_some).await?.code()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- hostmark's log ends:\n{}",
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}

/// A webhook that runs from certificate files, with no cluster, and a client that trusts it.
pub struct Standalone {
    pub server: Server,
    pub https: Https,
    _files: Scratch,
}

impl Standalone {
    pub async fn start(flags: &[&str]) -> Self {
        let (dir, pki, port) = (Scratch::new(), Pki::new(), free_port());
        let pair = pki.issue("webhook");
        let server = Server::spawn(
            hostmark()
                .args([
                    "webhook",
                    "--base-domain=apps.example.com",
                    &format!("--listen=127.0.0.1:{port}"),
                ])
                .args(["--tls-cert-file", &dir.write("tls.crt", pair.certificate)])
                .args(["--tls-key-file", &dir.write("tls.key", pair.key)])
                .args(flags),
        );
        Self { server: server.ready().await, https: Https::new(port, &pki.ca()), _files: dir }
    }
}
