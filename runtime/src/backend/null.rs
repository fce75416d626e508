//! A back end that accepts work and does none, for measuring the runtime alone.

use std::time::Instant;

use super::{
    Backend, Call, EventId, Expected, Failure, GraphNode, Kernel, Properties, Transfer, host_memory,
};
use crate::api::DeviceInfo;
use crate::error::Result;
use crate::ir::{KernelId, Space};

use crate::lower::{Batching, GraphId, Nanos};
use crate::region::Span;

pub(crate) struct Null;

impl Backend for Null {
    fn properties(&self) -> Properties {
        Properties {
            info: DeviceInfo::null(),
            max_priority: 0,
            compute: Space::Device,
            batching: Batching::MergedAndGraphs,
            streams: 8,
            gpu: None,
            family: 2,
            checks_races: false,
        }
    }

    fn load(&mut self, _: KernelId, _: &Kernel) -> Result<()> {
        Ok(())
    }

    fn allocate(&mut self, _: Space, bytes: usize) -> Result<u64> {
        host_memory::allocate(bytes)
    }

    unsafe fn free(&mut self, _: Space, address: u64, bytes: usize) {
        // SAFETY: the contracts are the same.
        unsafe { host_memory::free(address, bytes) }
    }

    unsafe fn launch(&mut self, _: usize, _: &[Call<'_>], _: Expected) -> Result<()> {
        Ok(())
    }

    unsafe fn copy(
        &mut self,
        _: usize,
        Transfer { into, destination, .. }: Transfer,
    ) -> Result<()> {
        if into == Space::Host {
            // SAFETY: the destination is the copy's to write, and the host must not see it unset.
            unsafe { destination.zero() };
        }
        Ok(())
    }

    unsafe fn zero(&mut self, _: usize, _: Span) -> Result<()> {
        Ok(())
    }

    fn create_event(&mut self, _: bool) -> Result<EventId> {
        Ok(EventId(0))
    }

    fn record(&mut self, _: usize, _: EventId) -> Result<()> {
        Ok(())
    }

    fn wait(&mut self, _: usize, _: EventId) -> Result<()> {
        Ok(())
    }

    fn query(&mut self, _: EventId) -> Result<bool> {
        Ok(true)
    }

    fn elapsed(&mut self, _: EventId, _: EventId) -> Result<Nanos> {
        Ok(0)
    }

    fn reached_at(&mut self, _: EventId) -> Result<Instant> {
        Ok(Instant::now())
    }

    fn take_fault(&mut self, _: usize, _: u32) -> Option<Failure> {
        None
    }

    fn build_graph(&mut self, _: GraphId, _: &[GraphNode<'_>], _: &[(u32, u32)]) -> Result<()> {
        Ok(())
    }

    unsafe fn launch_graph(&mut self, _: usize, _: GraphId, _: &[Call<'_>], _: u32) -> Result<()> {
        Ok(())
    }
}
