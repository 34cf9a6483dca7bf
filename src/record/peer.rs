//! Asks the shim about a launch that it holds back.

use super::protocol::{Question, Span, Transfer, WINDOW_BYTES, WINDOWS};
use super::shared::Shared;
use super::wire::{Wire, receive, send};
use crate::data::parallel::in_order;
use crate::text::binary_size;
use anyhow::{Context, Result, anyhow};
use memmap2::{Advice, MmapMut};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;

pub struct Peer<'a> {
    pub socket: &'a UnixStream,
    pub shared: &'a Shared,
}

impl Peer<'_> {
    /// True once the program has closed the connection, which it does only by ending.
    pub fn has_gone(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        !matches!(recv(self.socket, &mut [0], flags), Err(Errno::AGAIN))
    }

    pub fn ask<T: Wire>(&self, question: Question) -> Result<T> {
        let answer = send(self.socket, &question).and_then(|()| receive(self.socket));
        let answer: Result<T, String> =
            answer.map_err(|_| anyhow!("the program ended in the middle of the launch"))?;
        answer.map_err(anyhow::Error::msg)
    }

    /// A copy of some device memory.
    pub fn read(&self, span: Span) -> Result<MmapMut> {
        let mut copy = MmapMut::map_anon(span.bytes as usize)
            .with_context(|| format!("the host has no room for {}", binary_size(span.bytes)))?;
        // Faults on small pages would take longer than the copy.
        _ = copy.advise(Advice::HugePage);
        let (release, free) = mpsc::channel();
        (0..WINDOWS as u32).try_for_each(|window| release.send(window))?;
        let parts = (span.address..span.end())
            .step_by(WINDOW_BYTES)
            .zip(copy.chunks_mut(WINDOW_BYTES));
        let fetched = parts.map(|(address, part)| {
            let (bytes, window) = (part.len() as u64, free.recv()?);
            let span = Span { address, bytes };
            self.ask::<()>(Question::Read(Transfer { span, window }))?;
            Ok((window, part))
        });
        let copy_out = |(window, part): (u32, &mut [u8]), (): &mut ()| {
            part.copy_from_slice(&self.shared.window(window)[..part.len()]);
            Ok(release.send(window)?)
        };
        in_order(fetched, copy_out, Ok)?;
        Ok(copy)
    }
}
