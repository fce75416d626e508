//! Gives borrowed memory back to its owner.

use std::sync::Arc;

use super::Shared;
use super::blocking::insist;
use crate::error::Error;
use crate::ir::BufferId;

impl Shared {
    /// Returns once no task will touch the buffer's host memory again. Those that have not been
    /// planned fail with `cause`.
    pub(crate) fn seal(self: &Arc<Self>, buffer: BufferId, cause: Error) {
        let planned = self.engine.lock().seal(buffer, cause);
        for task in planned {
            // A host task that holds this wait up started after the scope did, so such waits alone
            // form no cycle. The only error left is that the process is exiting.
            let _ = insist(|| self.wait(task.number()..task.number() + 1));
        }
        let write_backs = self.engine.lock().forsake(buffer);
        write_backs.into_iter().for_each(|copy| drop(insist(|| self.sleep(copy))));
    }
}
