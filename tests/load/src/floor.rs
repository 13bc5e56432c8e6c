//! A server that does only what no broker can avoid, and the CPU time that it takes.
//!
//! It receives a frame, computes its CRC, appends it to a file and answers. Then it sends the file.
//! With several files, it deals each frame out to them as a broker does batches to partitions.

use std::fs::File;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use clap::Args;
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

const IN_FLIGHT_MAX: usize = 5;
const PIECE_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct Options {
    /// Is made, and removed again.
    #[arg(long)]
    file: PathBuf,
    #[arg(long)]
    frame_bytes: usize,
    #[arg(long)]
    frames: usize,
    #[arg(long)]
    files: usize,
    /// Of each append.
    #[arg(long)]
    batch_bytes: usize,
    /// Whether each file gets its blocks first, which some file systems reward.
    #[arg(long, action = clap::ArgAction::Set)]
    preallocate: bool,
}

/// The seconds of CPU that this thread spends on `work`.
fn cost(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    let before = now()?;
    work()?;
    Ok((now()? - before).as_secs_f64())
}

fn serve(mut socket: TcpStream, options: &Options) -> Result<Value> {
    let create = |_| {
        File::create_new(&options.file)
            .and_then(|file| fs::remove_file(&options.file).map(|()| file))
    };
    let files = (0..options.files).map(create).collect::<Result<Vec<_>, _>>()?;
    let (mut frame, mut turns) = (vec![0; options.frame_bytes], files.iter().cycle());
    let taking = cost(|| {
        let share = options.frames * options.frame_bytes / files.len();
        files.iter().filter(|_| options.preallocate).for_each(|file| preallocate(file, share));
        for _ in 0..options.frames {
            socket.read_exact(&mut frame)?;
            let crc = crc32c::crc32c(&frame);
            for (batch, mut file) in frame.chunks(options.batch_bytes).zip(&mut turns) {
                file.write_all(batch)?;
            }
            socket.write_all(&crc.to_be_bytes())?;
        }
        Ok(())
    })?;
    let sending = cost(|| files.iter().try_for_each(|file| send(file, &socket)))?;
    Ok(json!({"in": taking, "out": sending}))
}

#[cfg(target_os = "linux")]
fn preallocate(file: &File, bytes: usize) {
    _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes as u64);
}

#[cfg(not(target_os = "linux"))]
fn preallocate(_: &File, _: usize) {}

#[cfg(target_os = "linux")]
fn send(file: &File, socket: &TcpStream) -> Result<()> {
    let (mut position, size) = (0, file.metadata()?.len());
    while position < size {
        rustix::fs::sendfile(socket, file, Some(&mut position), PIECE_BYTES)?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn send(mut file: &File, mut socket: &TcpStream) -> Result<()> {
    std::io::Seek::rewind(&mut file)?;
    Ok(std::io::copy(&mut file, &mut socket).map(drop)?)
}

fn drive(mut socket: TcpStream, options: &Options) -> Result<()> {
    let frame = vec![b'.'; options.frame_bytes];
    for number in 0..options.frames + IN_FLIGHT_MAX {
        if number >= IN_FLIGHT_MAX {
            socket.read_exact(&mut [0; 4])?;
        }
        if number < options.frames {
            socket.write_all(&frame)?;
        }
    }
    let mut piece = vec![0; PIECE_BYTES];
    while let size @ 1.. = socket.read(&mut piece)? {
        black_box(crc32c::crc32c(&piece[..size]));
    }
    Ok(())
}

pub fn run(options: &Options) -> Result<Value> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (client, server) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        let client = scope.spawn(|| drive(client, options));
        let report = serve(server, options)?;
        client.join().expect("a panic has been printed").map(|()| report)
    })
}
