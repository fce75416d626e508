//! The devices of a runtime, and the memories that can hold a copy of a buffer.

/// The most devices that one runtime has.
pub(crate) const MAX_DEVICES: usize = 15;

/// A device within its runtime, numbered in the order of opening.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct DeviceId(pub(crate) u8);

impl DeviceId {
    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// A bit for each device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct DeviceSet(pub(crate) u16);

impl DeviceSet {
    pub(crate) const ALL: Self = Self(u16::MAX);

    /// It must not be empty.
    #[inline(always)]
    pub(crate) fn first(self) -> DeviceId {
        DeviceId(self.0.trailing_zeros() as u8)
    }

    #[inline(always)]
    pub(crate) fn is_single(self) -> bool {
        self.0.is_power_of_two()
    }

    pub(crate) fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub(crate) fn contains(self, device: DeviceId) -> bool {
        self.0 & Self::from(device).0 != 0
    }

    #[inline(always)]
    pub(crate) fn covers(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub(crate) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = DeviceId> + Clone {
        let end = u16::BITS - self.0.leading_zeros();
        (0..end as u8).map(DeviceId).filter(move |&device| self.contains(device))
    }

    /// Those that `keep` accepts, if there are any.
    pub(crate) fn filter(self, mut keep: impl FnMut(DeviceId) -> bool) -> Option<Self> {
        Some(self.iter().filter(|&device| keep(device)).collect::<Self>()).filter(|it| it.0 != 0)
    }

    /// Those that `keep` accepts, or all if it accepts none.
    pub(crate) fn preferring(self, keep: impl FnMut(DeviceId) -> bool) -> Self {
        self.filter(keep).unwrap_or(self)
    }
}

impl From<DeviceId> for DeviceSet {
    #[inline(always)]
    fn from(device: DeviceId) -> Self {
        Self(1 << device.0)
    }
}

impl FromIterator<DeviceId> for DeviceSet {
    fn from_iter<I: IntoIterator<Item = DeviceId>>(devices: I) -> Self {
        Self(devices.into_iter().fold(0, |bits, device| bits | Self::from(device).0))
    }
}

/// A kind of memory, as one device sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Host,
    Device,
}

/// The host's memory, which is also the CPU device's, or that of one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MemoryId(u8);

impl MemoryId {
    pub(crate) const HOST: Self = Self(0);

    pub(crate) fn of(device: DeviceId) -> Self {
        Self(device.0 + 1)
    }

    pub(crate) fn from_index(index: usize) -> Self {
        Self(index as u8)
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }

    pub(crate) fn device(self) -> Option<DeviceId> {
        self.0.checked_sub(1).map(DeviceId)
    }

    pub(crate) fn space(self) -> Space {
        if self == Self::HOST { Space::Host } else { Space::Device }
    }
}

/// Memory from a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Block {
    pub(crate) bytes: usize,
    pub(crate) address: u64,
}
