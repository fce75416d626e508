//! Takes a task from the inbox.
//!
//! The usual task is a launch whose data is in place, after others that are on its device. It passes
//! every gate at once, and is never unpacked.

use std::sync::Arc;

use super::Engine;
use super::binding::footprints;
use super::nodes::{Gathered, Parked, Stage, Step, Touched};
use crate::exec::Shared;
use crate::exec::inbox::{Arrival, LaunchParts};
use crate::ir::{Access, Action, DeviceId, DeviceSet, Fence, NodeId, Owner};
use crate::kernel::abi::TAG;

impl Engine {
    #[inline(always)]
    pub(super) fn admit(&mut self, shared: &Arc<Shared>, arrival: Arrival<'_>) {
        let id = NodeId::task(self.nodes.tasks_admitted());
        let Owner::Queue(queue) = arrival.owner else {
            return self.admit_in_steps(shared, id, DeviceId(0).into(), arrival);
        };
        let devices = queue.devices();
        self.queues.admit(queue);
        self.sites[devices.first().index()].device.counters.tasks += 1;
        if !devices.is_single() {
            self.keep_balancing();
        }
        if queue.is_profiled() {
            self.profiles.watch(id);
        } else if let Some((accesses, launch)) = arrival.launch_on_wholes()
            && let Some(stage) = self.launch_in_place(id, devices, accesses, launch, arrival.deps)
        {
            return self.nodes.add(id, (stage, Touched::Everything), devices, || arrival.header());
        }
        self.admit_in_steps(shared, id, devices, arrival);
    }

    /// Puts a launch into the window if nothing is in its way.
    #[inline(always)]
    fn launch_in_place(
        &mut self,
        id: NodeId,
        devices: DeviceSet,
        accesses: &[Access],
        launch: LaunchParts<'_>,
        deps: &[NodeId],
    ) -> Option<Stage> {
        let (on, is_balancing) = (devices.first(), self.is_balancing());
        let site = &mut self.sites[on.index()];
        let (device, memory) = (&mut site.device, site.memory);
        let is_free = self.poison.is_empty()
            && !is_balancing
            && device.check(Some(launch.kernel)).is_ok()
            && self.nodes.gather(id, on, deps);
        if !is_free {
            return None;
        }
        let zeroed = self.planner.plan_in_place(id, accesses, launch.bindings, memory)?;
        self.steps += 1;
        let (Gathered { seqs, fingerprint }, backings) =
            (&self.nodes.gathered, &mut self.planner.backings);
        let (seq, record) = device.push_launch(id, launch, None, *fingerprint, seqs);
        record[TAG] |= zeroed;
        for binding in launch.bindings {
            let access = &accesses[usize::from(binding.access)];
            record[usize::from(binding.word)] = backings.use_whole(access, memory, self.steps);
        }
        let spans = accesses.iter().map(|access| backings.span(access, memory));
        device.describe_last_launch(|| footprints(accesses, spans));
        Some(Stage::Enqueued(on, seq))
    }

    #[inline(never)]
    fn admit_in_steps(
        &mut self,
        shared: &Arc<Shared>,
        id: NodeId,
        mut devices: DeviceSet,
        arrival: Arrival<'_>,
    ) {
        let header = arrival.header();
        if let Some(launch) = arrival.launch_on_parts().filter(|_| !self.profiles.is_watched(id))
            && let Some(stage) =
                self.launch_in_place(id, devices, &header.accesses, launch, arrival.deps)
        {
            self.nodes.add(id, (stage, Touched::Everything), devices, || header);
            return self.planner.forget(|node| self.nodes.has_retired(node));
        }
        let mut work = arrival.into_work();
        match work.action {
            Action::Fence(Fence::Everything) => work.deps.extend(self.commands_before(id, None)),
            Action::Fence(Fence::Barrier(queue)) if queue.is_profiled() => self.profiles.watch(id),
            Action::Release => self.buffers.releases += 1,
            Action::Replay(ref replay) => {
                let counters = &mut self.sites[devices.first().index()].device.counters;
                counters.tasks += replay.program.launches.len() as u64 - 1;
            }
            Action::Guard(_, memory) => devices = memory.device().map_or(devices, Into::into),
            Action::Reserve(device) => devices = device.into(),
            Action::Copy(route) => {
                let home = self.buffers.home(header.accesses[route.destination].buffer);
                let is_gpu =
                    |device: &DeviceId| self.sites[device.index()].memory.device().is_some();
                devices = home.filter(is_gpu).map_or(devices, Into::into);
            }
            _ => {}
        }
        self.nodes.add(id, (Stage::Waiting, Touched::Nothing), devices, || header);
        self.advance(shared, id, Parked { work, step: Step::Plan, cursor: 0 });
    }
}
