//! Asks the shim about a launch that it holds back.

use super::protocol::{Question, Span, Transfer, WINDOW_BYTES, WINDOWS};
use super::shared::Shared;
use super::wire::{Wire, receive, send};
use crate::backends::Region;
use crate::data::parallel::in_order;
use crate::text::binary_size;
use anyhow::{Context, Result, anyhow};
use memmap2::{Advice, MmapMut};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;

impl From<Span> for Region {
    fn from(Span { address, bytes }: Span) -> Self {
        Self { address, bytes }
    }
}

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
        Ok(self.read_and_examine(span, |_| ())?.0)
    }

    /// As [`Self::read`], with what `examine` finds in each window's worth while that is in the host's cache.
    pub fn read_and_examine<T: Send>(
        &self,
        span: Span,
        examine: impl Fn(&[u8]) -> T + Sync,
    ) -> Result<(MmapMut, Vec<T>)> {
        self.read_with(span, |_, window, part| {
            part.copy_from_slice(window);
            examine(part)
        })
    }

    /// As [`Self::read`], or `None` if it still holds `old`. Most memory is input, and then needs no second copy.
    pub fn read_if_changed(&self, span: Span, old: &[u8]) -> Result<Option<MmapMut>> {
        let (mut copy, were_equal) = self.read_with(span, |offset, window, part| {
            let is_equal = old[offset..].starts_with(window);
            if !is_equal {
                part.copy_from_slice(window);
            }
            is_equal
        })?;
        if !were_equal.contains(&false) {
            return Ok(None);
        }
        let parts = copy
            .chunks_mut(WINDOW_BYTES)
            .zip(old.chunks(WINDOW_BYTES))
            .zip(were_equal);
        let missing =
            Vec::from_iter(parts.filter_map(|(pair, was_equal)| was_equal.then_some(pair)));
        let fill = |(part, old): (&mut [u8], &[u8]), (): &mut ()| {
            part.copy_from_slice(old);
            Ok(())
        };
        in_order(missing.into_iter().map(Ok), fill, Ok)?;
        Ok(Some(copy))
    }

    /// Gives `take` the offset of each window's worth, its bytes, and its part of new memory, on several threads.
    fn read_with<T: Send>(
        &self,
        span: Span,
        take: impl Fn(usize, &[u8], &mut [u8]) -> T + Sync,
    ) -> Result<(MmapMut, Vec<T>)> {
        let mut copy = MmapMut::map_anon(span.bytes as usize)
            .with_context(|| format!("the host has no room for {}", binary_size(span.bytes)))?;
        // Faults on small pages would take longer than the copy.
        _ = copy.advise(Advice::HugePage);
        let (release, free) = mpsc::channel();
        (0..WINDOWS as u32).try_for_each(|window| release.send(window))?;
        let parts = (0..)
            .step_by(WINDOW_BYTES)
            .zip(copy.chunks_mut(WINDOW_BYTES));
        let fetched = parts.map(|(offset, part): (usize, &mut [u8])| {
            let (address, bytes) = (span.address + offset as u64, part.len() as u64);
            let (span, window) = (Span { address, bytes }, free.recv()?);
            self.ask::<()>(Question::Read(Transfer { span, window }))?;
            Ok((window, offset, part))
        });
        let empty = |(window, offset, part): (u32, usize, &mut [u8]), (): &mut ()| {
            let taken = take(offset, &self.shared.window(window)[..part.len()], part);
            release.send(window)?;
            Ok(taken)
        };
        let mut all = Vec::new();
        in_order(fetched, empty, |taken| {
            all.push(taken);
            Ok(())
        })?;
        Ok((copy, all))
    }
}
