//! The command line.

mod cluster;
mod dev;
mod logging;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// An Apache Kafka replacement in one binary.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run one node. With no settings it is a whole cluster, on localhost:9092
    Serve(serve::Serve),
    /// Run a cluster on this machine, until Ctrl-C
    Dev(dev::Dev),
    /// Look after a cluster
    #[command(subcommand)]
    Cluster(cluster::Cluster),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = logging::start().and_then(|()| match cli.command {
        Command::Serve(serve) => serve.run(),
        Command::Dev(dev) => dev.run(),
        Command::Cluster(cluster) => cluster.run(),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("klamm: {error:#}");
            ExitCode::FAILURE
        }
    }
}
