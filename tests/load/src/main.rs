//! A load generator that takes little CPU, so that a broker on the same cores sets the pace.
//!
//! It retries nothing: any error ends it. Each command prints one JSON object.

mod consume;
mod floor;
mod link;
mod paced;
mod produce;
mod seek;
mod topic;

use std::thread;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Writes as fast as the brokers acknowledge, with acks=all.
    Produce(produce::Options),
    /// Reads a whole topic, and checks each batch's CRC and offsets.
    Consume(consume::Options),
    /// Reads one batch at a time, at random offsets.
    Seek(seek::Options),
    /// Writes at a fixed rate, and times each record from when it was due until it is read.
    Paced(paced::Options),
    /// Measures what the machine needs just to take bytes in and send them out.
    Floor(floor::Options),
}

fn main() -> Result<()> {
    let report = match Command::parse() {
        Command::Produce(options) => produce::run(&options),
        Command::Consume(options) => consume::run(&options),
        Command::Seek(options) => seek::run(&options),
        Command::Paced(options) => paced::run(&options),
        Command::Floor(options) => floor::run(&options),
    };
    println!("{}", report?);
    Ok(())
}

/// Gives each item a thread.
fn side_by_side<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().expect("a panic has been printed")).collect()
    })
}
