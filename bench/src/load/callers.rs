//! The load on a store: a few callers, each of which waits for its answers before it sends again.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use crate::process::cpu_time;

pub trait Caller {
    /// Returns, with their number, once some operations are durable.
    async fn call(&mut self) -> Result<usize>;
}

pub struct Throughput {
    pub operations: usize,
    pub rate: f64,
    pub cpu_micros: f64,
}

pub async fn saturate(
    callers: &mut [impl Caller],
    length: Duration,
    server: u32,
) -> Result<Throughput> {
    let (start, cpu_before) = (Instant::now(), cpu_time(server)?);
    let calling = callers.iter_mut().map(|caller| async move {
        let mut operations = 0;
        while start.elapsed() < length {
            operations += caller.call().await?;
        }
        anyhow::Ok(operations)
    });
    let operations: usize = try_join_all(calling).await?.into_iter().sum();
    let (elapsed, cpu) = (start.elapsed(), cpu_time(server)? - cpu_before);
    ensure!(operations > 0, "nothing was answered");
    let rate = operations as f64 / elapsed.as_secs_f64();
    Ok(Throughput { operations, rate, cpu_micros: cpu.as_secs_f64() * 1e6 / operations as f64 })
}
