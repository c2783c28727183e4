//! Programs, ports and scratch files.

use std::{
    fs,
    io::Write,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    thread,
};

use tempfile::TempDir;

/// Those that every run needs.
const TOOLS: [&str; 7] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm", "promtool", "opa"];

pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// One of the pinned programs. If they cannot be had, every test that needs one fails.
pub fn tool(name: &str) -> Command {
    static BIN: LazyLock<PathBuf> = LazyLock::new(|| fetch(&TOOLS));
    Command::new(if TOOLS.contains(&name) { BIN.join(name) } else { fetch(&[name]).join(name) })
}

fn fetch(tools: &[&str]) -> PathBuf {
    Command::new(repo("hack/tools")).args(tools).run().ok().trim().into()
}

/// Ports come from below the ephemeral range, where no outgoing connection can take one first.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(12_000..30_000).into());
    let candidates = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    candidates.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// A directory that goes when this does.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("hostmark-").unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::write(&path, content).unwrap();
        path
    }
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn feed(&mut self, stdin: impl AsRef<[u8]>) -> Output;

    fn run(&mut self) -> Output {
        self.feed("")
    }
}

/// Runs a program without stalling the doubles and proxies that share the test's thread.
pub async fn aside(mut command: Command) -> Output {
    tokio::task::spawn_blocking(move || command.run()).await.unwrap()
}

impl Run for Command {
    fn feed(&mut self, stdin: impl AsRef<[u8]>) -> Output {
        let piped = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap_or_else(|error| panic!("{piped:?}: {error}"));
        let (mut pipe, bytes) = (child.stdin.take().unwrap(), stdin.as_ref().to_vec());
        thread::spawn(move || pipe.write_all(&bytes));
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Output {
    /// The standard output of a run that succeeded.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        &self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.ok()).unwrap()
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "expected {words:?} in:\n{}", self.stderr);
        self
    }

    /// That one line of the standard output has all these words.
    #[track_caller]
    pub fn lists(&self, words: &[&str]) -> &Self {
        let found = self.stdout.lines().any(|line| words.iter().all(|word| line.contains(word)));
        assert!(found, "expected {words:?} in one line of:\n{}{}", self.stdout, self.stderr);
        self
    }

    /// That `doctor` finds no fault in the check with all these words.
    #[track_caller]
    pub fn passes(&self, words: &[&str]) -> &Self {
        let mut passed = self.stdout.lines().filter(|line| line.starts_with("ok "));
        let found = passed.any(|line| words.iter().all(|word| line.contains(word)));
        assert!(found, "expected an ok with {words:?} in:\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// kubectl's report of a refusal by hostmark.
    #[track_caller]
    pub fn forbidden(&self, words: &str) -> &Self {
        self.exits(1)
            .says("Error from server (Forbidden)")
            .says("hostmark.dev\" denied the request")
            .says(words)
    }
}
