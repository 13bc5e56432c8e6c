//! `klamm dev`: a cluster of child processes on loopback, with their logs in one terminal.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use klamm_broker::StopSignals;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

const VOTERS_MAX: u16 = 3;

#[derive(Args)]
pub struct Dev {
    /// How many brokers to run. The first three are also controllers
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=32))]
    nodes: u16,
    /// The first node's port for clients. Each further node takes the next one
    #[arg(long, default_value_t = 9092, value_parser = port())]
    port: u16,
    /// The first node's port for the quorum
    #[arg(long, default_value_t = 9192, value_parser = port())]
    controller_port: u16,
    /// The first node's port for metrics and probes
    #[arg(long, default_value_t = 9404, value_parser = port())]
    http_port: u16,
    /// Each node keeps its data in a folder of its own in here
    #[arg(long, default_value = "klamm-dev")]
    data_dir: PathBuf,
    /// A setting for every node
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

fn port() -> clap::builder::RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=65_500)
}

impl Dev {
    pub fn run(self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.supervise())
    }

    async fn supervise(&self) -> Result<()> {
        let mut signals = StopSignals::listen()?;
        // A node stops when its standard input closes, however this process ends.
        let (mut lifelines, mut nodes) = (Vec::new(), JoinSet::new());
        for id in 1..=self.nodes {
            let mut child = self.command(id)?.spawn().context("cannot start a node")?;
            let pid = child.id().unwrap_or_default();
            println!("node {id}: localhost:{}, process {pid}", self.port + id - 1);
            lifelines.push(child.stdin.take());
            nodes.spawn(relay(id, child));
        }
        println!(
            "Connect with --bootstrap-server localhost:{}. Ctrl-C stops the cluster.",
            self.port
        );

        let mut outcome = Ok(());
        loop {
            tokio::select! {
                () = signals.next() => lifelines.clear(),
                ended = nodes.join_next() => match ended.transpose()? {
                    None => return outcome,
                    Some(Ok(())) => {}
                    Some(Err(error)) => {
                        lifelines.clear();
                        outcome = outcome.and(Err(error));
                    }
                },
            }
        }
    }

    fn command(&self, id: u16) -> Result<Command> {
        let address = |first_port: u16, id: u16| format!("localhost:{}", first_port + id - 1);
        let voters = (1..=self.nodes.min(VOTERS_MAX))
            .map(|voter| format!("{voter}@{}", address(self.controller_port, voter)));
        let mut listeners = format!("PLAINTEXT://{}", address(self.port, id));
        if id <= VOTERS_MAX {
            listeners += &format!(",CONTROLLER://{}", address(self.controller_port, id));
        }
        let settings = [
            format!("node.id={id}"),
            format!(
                "process.roles={}",
                if id <= VOTERS_MAX { "broker,controller" } else { "broker" }
            ),
            format!("listeners={listeners}"),
            "controller.listener.names=CONTROLLER".into(),
            format!("controller.quorum.voters={}", voters.collect::<Vec<_>>().join(",")),
            format!("http.listener={}", address(self.http_port, id)),
            format!("log.dirs={}", self.data_dir.join(format!("node-{id}")).display()),
        ];
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", "--stop-with-stdin"]);
        for setting in settings.iter().chain(&self.overrides) {
            command.args(["--override", setting]);
        }
        // In a group of its own, a node does not get the terminal's Ctrl-C as well.
        command.stdin(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        Ok(command)
    }
}

/// Prints a node's log until it ends. A node that somebody stops or kills, to see the cluster
/// carry on, is no error.
async fn relay(id: u16, mut child: Child) -> Result<()> {
    let mut lines = BufReader::new(child.stderr.take().context("the log is piped")?).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        eprintln!("{id} | {}", String::from_utf8_lossy(&line));
    }
    let status = child.wait().await?;
    eprintln!("{id} | ended with {status}");
    match status.code() {
        None | Some(0) => Ok(()),
        Some(_) => Err(anyhow!("node {id} failed")),
    }
}
