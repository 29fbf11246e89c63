//! Non-blocking accesses, which a thread of their own makes in order. A file system can stall for
//! long, so that is not the thread which serves other ranks.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;

use farwin_engine::wait::Call;
use farwin_engine::{Engine, Request, Result, error};
use parking_lot::Mutex;

type Job = Box<dyn FnOnce() + Send>;

/// Its thread starts with the first job.
#[derive(Default)]
pub(super) struct Queue(Mutex<Option<(mpsc::Sender<Job>, JoinHandle<()>)>>);

/// An access that has been started.
pub struct Started {
    /// It ends with the access.
    pub request: Request,
    /// The bytes of memory that were transferred, once it has succeeded.
    pub size: Arc<OnceLock<usize>>,
}

impl Queue {
    pub fn start(
        &self,
        engine: &Arc<Engine>,
        call: Call,
        work: impl FnOnce() -> Result<usize> + Send + 'static,
    ) -> Result<Started> {
        let mut slot = self.0.lock();
        let (jobs, _) = match &mut *slot {
            Some(running) => running,
            None => {
                let (jobs, queued) = mpsc::channel::<Job>();
                let run = move || queued.into_iter().for_each(|job| job());
                let thread = farwin_engine::thread::spawn("farwin-file", run).map_err(|cause| {
                    error!(Other, "cannot start a thread for the file: {cause}")
                })?;
                slot.insert((jobs, thread))
            }
        };
        let ((request, promise), size) = (engine.promise(call), Arc::new(OnceLock::new()));
        let started = Started { request, size: size.clone() };
        // If the thread has failed, the job is dropped, and its promise ends the request.
        let _ = jobs.send(Box::new(move || promise.keep(work().map(|moved| _ = size.set(moved)))));
        Ok(started)
    }

    /// Returns once every job has ended.
    pub fn drain(&self) {
        let mut slot = self.0.lock();
        if let Some((jobs, thread)) = slot.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}
