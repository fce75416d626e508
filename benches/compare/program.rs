//! A workload as data: buffers, ranges of them, and steps. Every contender interprets the same value.

use std::ops::Range;

/// The length of a small buffer.
pub(crate) const SMALL: usize = 256;

/// An index into [`Program::regions`]. The first ones are the whole buffers, in order.
pub(crate) type RegionId = usize;

/// What a launch computes. `peers/kernels.cuh` has each under its [`name`](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kernel {
    Tick1,
    Tick3,
    Tick4,
    Gather2,
    Gather8,
    Gather16,
    UpdateEy,
    UpdateEx,
    UpdateHz,
    Blur,
}

impl Kernel {
    pub(crate) const MOST_OPERANDS: usize = 16;

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Tick1 => "tick1",
            Self::Tick3 => "tick3",
            Self::Tick4 => "tick4",
            Self::Gather2 => "gather2",
            Self::Gather8 => "gather8",
            Self::Gather16 => "gather16",
            Self::UpdateEy => "update_ey",
            Self::UpdateEx => "update_ex",
            Self::UpdateHz => "update_hz",
            Self::Blur => "blur",
        }
    }

    /// The number of regions that it takes: one output, then inputs.
    pub(crate) fn operands(self) -> usize {
        match self {
            Self::Tick1 => 1,
            Self::Gather2 | Self::UpdateEy | Self::UpdateEx | Self::Blur => 2,
            Self::Tick3 | Self::UpdateHz => 3,
            Self::Tick4 => 4,
            Self::Gather8 => 8,
            Self::Gather16 => 16,
        }
    }

    fn takes_work(self) -> bool {
        matches!(self, Self::Tick1 | Self::Tick3 | Self::Tick4)
    }
}

/// One kernel over the whole of its output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Launch {
    pub(crate) kernel: Kernel,
    pub(crate) k: u32,
    /// Rounds of `mix` for each element.
    pub(crate) work: u32,
    /// Where its regions start in [`Program::operands`].
    pub(crate) first_operand: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Launch(Launch),
    /// Waits for everything so far.
    Wait,
    /// Reads the region on the host, and folds its first element into the checksum.
    HostRead(RegionId),
    /// Adds 1 to each element on the host.
    HostTask(RegionId),
    /// Drops a buffer and makes another in its place. The next use must overwrite it, so a contender
    /// that manages memory by hand may keep the old one.
    Renew(RegionId),
}

/// Steps in order. The last is a [`Step::Wait`].
pub(crate) type Script = Vec<Step>;

#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub(crate) buffer: usize,
    pub(crate) elements: Range<usize>,
}

/// How a run goes through the scripts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Drive {
    /// All at once, a thread for each. No script writes what another touches.
    #[default]
    Together,
    /// Each run has a script of its own.
    OnePerRun,
    /// The only script is recorded beforehand, and a run replays it this many times.
    Replays(usize),
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub(crate) buffers: usize,
    pub(crate) regions: Vec<Region>,
    pub(crate) operands: Vec<u32>,
    pub(crate) scripts: Vec<Script>,
    pub(crate) drive: Drive,
    /// If set, every buffer is a grid of `f32` with this extent; otherwise each is a line of `u32`.
    pub(crate) grid: Option<[usize; 2]>,
    /// The checksum is the sum of the last buffer, for arithmetic that compilers may round differently.
    pub(crate) sums_last_buffer: bool,
    /// Each run continues on the data of the one before, and one checksum covers them all.
    pub(crate) keeps_data: bool,
    /// What a programmer would know: the buffers form rows of this many, and neighbours share data.
    pub(crate) columns: Option<usize>,
}

impl Program {
    #[inline]
    pub(crate) fn operands_of(&self, launch: &Launch) -> &[u32] {
        &self.operands[launch.first_operand as usize..][..launch.kernel.operands()]
    }

    /// The regions that a step touches: the one it writes, and those it only reads.
    pub(crate) fn accesses(&self, step: &Step) -> (Option<RegionId>, Vec<RegionId>) {
        match *step {
            Step::Launch(launch) => {
                let mut regions = self.operands_of(&launch).iter().map(|&id| id as RegionId);
                (regions.next(), regions.collect())
            }
            Step::HostTask(region) => (Some(region), Vec::new()),
            Step::HostRead(region) => (None, vec![region]),
            Step::Wait | Step::Renew(_) => (None, Vec::new()),
        }
    }

    pub(crate) fn len_of(&self, region: RegionId) -> usize {
        self.regions[region].elements.len()
    }

    /// Rows and columns of a launch; a line has one row.
    pub(crate) fn extent_of(&self, launch: &Launch) -> [usize; 2] {
        self.grid.unwrap_or([1, self.len_of(self.operands_of(launch)[0] as RegionId)])
    }

    /// Which scripts make up a run.
    pub(crate) fn scripts_of(&self, run: usize) -> Range<usize> {
        match self.drive {
            Drive::OnePerRun => run..run + 1,
            Drive::Together | Drive::Replays(_) => 0..self.scripts.len(),
        }
    }

    /// The steps of a run, in an order that gives its result.
    pub(crate) fn steps_of(&self, run: usize) -> impl Iterator<Item = &Step> {
        let passes = if let Drive::Replays(times) = self.drive { times } else { 1 };
        (0..passes).flat_map(move |_| self.scripts[self.scripts_of(run)].iter().flatten())
    }

    pub(crate) fn launches_of(&self, run: usize) -> impl Iterator<Item = &Launch> {
        self.steps_of(run).filter_map(|step| match step {
            Step::Launch(launch) => Some(launch),
            _ => None,
        })
    }

    /// Writes a buffer's first contents, as bits.
    pub(crate) fn initialise(&self, buffer: usize, words: &mut [u32]) {
        let Some([_, cols]) = self.grid else {
            words.iter_mut().zip(buffer * SMALL..).for_each(|(word, value)| *word = value as u32);
            return;
        };
        for (i, row) in words.chunks_mut(cols).enumerate() {
            for (j, word) in row.iter_mut().enumerate() {
                *word = ((i * (j + 1 + buffer)) as f32 / 256.0).to_bits();
            }
        }
    }

    pub(crate) fn initial(&self, buffer: usize) -> Vec<u32> {
        let mut words = vec![0; self.len_of(buffer)];
        self.initialise(buffer, &mut words);
        words
    }
}

/// Writes a [`Program`] step by step.
#[derive(Default)]
pub(crate) struct Builder {
    program: Program,
    script: Script,
    launches: u32,
}

impl Builder {
    pub(crate) fn lines(lengths: impl IntoIterator<Item = usize>) -> Self {
        let whole = |(buffer, length)| Region { buffer, elements: 0..length };
        let regions: Vec<_> = lengths.into_iter().enumerate().map(whole).collect();
        let program = Program { buffers: regions.len(), regions, ..Program::default() };
        Self { program, ..Self::default() }
    }

    pub(crate) fn small(buffers: usize) -> Self {
        Self::lines(vec![SMALL; buffers])
    }

    pub(crate) fn grids(buffers: usize, side: usize) -> Self {
        let mut builder = Self::lines(vec![side * side; buffers]);
        builder.program.grid = Some([side, side]);
        builder
    }

    pub(crate) fn slice(&mut self, buffer: usize, elements: Range<usize>) -> RegionId {
        self.program.regions.push(Region { buffer, elements });
        self.program.regions.len() - 1
    }

    /// Adds a launch whose `k` is its index among the launches.
    pub(crate) fn launch(&mut self, kernel: Kernel, work: u32, operands: &[RegionId]) {
        self.launch_with_k(kernel, self.launches, work, operands);
    }

    pub(crate) fn launch_with_k(&mut self, kernel: Kernel, k: u32, work: u32, ids: &[RegionId]) {
        // The hand-written programs rely on these to stay within their memory.
        assert_eq!(ids.len(), kernel.operands());
        assert!(ids.iter().all(|&id| self.program.len_of(id) == self.program.len_of(ids[0])));
        let work = if kernel.takes_work() { work } else { 0 };
        let first_operand = self.program.operands.len() as u32;
        self.program.operands.extend(ids.iter().map(|&id| id as u32));
        self.push(Step::Launch(Launch { kernel, k, work, first_operand }));
        self.launches += 1;
    }

    pub(crate) fn push(&mut self, step: Step) {
        self.script.push(step);
    }

    /// Ends the current script, if it has steps, and starts another.
    pub(crate) fn end_script(&mut self) {
        match self.script.last() {
            None => return,
            Some(Step::Wait) => {}
            Some(_) => self.push(Step::Wait),
        }
        self.program.scripts.push(std::mem::take(&mut self.script));
    }

    pub(crate) fn finish(mut self) -> Program {
        self.end_script();
        self.program
    }
}
