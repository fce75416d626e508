//! Compiles kernels with NVRTC, which needs no GPU.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use cudarc::nvrtc::{result, sys};

use super::cache::Cache;
use super::{library, signature};
use crate::error::{Error, ErrorKind, Result};
use crate::foreign::Binary;
use crate::kernel::abi::{KernelDef, Translation};
use crate::kernel::program::program_text;
use crate::settings;

/// The names under which cudarc will look for the library, and so find the one loaded here.
const LIBRARY_NAMES: [&str; 2] = ["libnvrtc.so.13", "libnvrtc.so.12"];

/// NVRTC recurses deeply, and the caller's stack may be small. Untouched pages cost nothing.
const STACK_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(crate) struct Compiler {
    /// As the driver counts versions.
    pub(super) version: i32,
    architecture: i32,
    cache: Option<Cache>,
    time_limit: Duration,
}

/// Loads NVRTC from the loader's path or from a CUDA installation.
fn load_nvrtc() -> bool {
    static LOADED: OnceLock<bool> = OnceLock::new();
    *LOADED.get_or_init(|| {
        let Some(folder) = library::find(&LIBRARY_NAMES) else { return false };
        // NVRTC opens this companion by name, which finds it only if it is already loaded.
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so.") {
                library::open(&entry.path());
            }
        }
        true
    })
}

impl Compiler {
    pub(crate) fn is_installed() -> bool {
        // SAFETY: loading NVRTC runs only its initialisers.
        load_nvrtc() || unsafe { sys::is_culib_present() }
    }

    /// For a GPU whose compute capability, times ten, is `architecture`.
    pub(crate) fn new(architecture: i32) -> Result<Self> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the library is known to be there before it is called, with valid pointers.
        let found = unsafe {
            Self::is_installed() && sys::nvrtcVersion(&mut major, &mut minor).result().is_ok()
        };
        if !found {
            return Err(ErrorKind::NoCompiler.into());
        }
        let (cache, time_limit) =
            (settings::kernel_cache().map(Cache::new), settings::compile_time_limit()?);
        Ok(Self { version: major * 1000 + minor * 10, architecture, cache, time_limit })
    }

    /// The kernel's cubin, from the disk cache if it is there.
    pub(crate) fn compile(&self, def: &KernelDef, translation: &Translation) -> Result<Vec<u8>> {
        // Rust never fuses a multiplication with an addition, and the back ends must agree.
        self.build(def.name, &program_text(def.rank, translation), &["--fmad=false"])
    }

    /// The cubin that passes on the status of native commands.
    pub(crate) fn compile_status(&self) -> Result<Vec<u8>> {
        let source = concat!(include_str!("../../kernel/header.cu"), include_str!("status.cu"));
        self.build("status", source, &[])
    }

    /// A user's CUDA C++. The toolkit's headers are found if it is installed.
    pub(crate) fn compile_foreign(
        &self,
        source: &str,
        name: &str,
        options: &[&str],
    ) -> Result<Binary> {
        let headers = settings::cuda_roots()
            .flat_map(|root| [root.join("include"), root.join("include/cccl")]);
        let includes: Vec<_> = headers
            .filter(|folder| folder.is_dir())
            .map(|folder| format!("-I{}", folder.display()))
            .collect();
        let options: Vec<_> =
            options.iter().copied().chain(includes.iter().map(String::as_str)).collect();
        // A header may change without the cache knowing.
        let cache = self
            .cache
            .as_ref()
            .filter(|_| !source.contains("include") && options.len() == includes.len());
        let (source, expressions) = signature::probe(source, name);
        let built = self.build_with(cache, name, &source, &options, &expressions)?;
        let mut parts = built.splitn(3, |&byte| byte == 0);
        let mut text = || String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        let (symbol, parameters) = (text(), Some(signature::decode(&text())));
        Ok(Binary {
            name: name.into(),
            image: parts.next().unwrap_or_default().into(),
            symbol,
            parameters,
        })
    }

    fn build(&self, kernel: &str, source: &str, options: &[&str]) -> Result<Vec<u8>> {
        self.build_with(self.cache.as_ref(), kernel, source, options, &[])
    }

    /// The symbol of each expression with a zero byte after it, then the cubin.
    fn build_with(
        &self,
        cache: Option<&Cache>,
        kernel: &str,
        source: &str,
        options: &[&str],
        expressions: &[String],
    ) -> Result<Vec<u8>> {
        let architecture = format!("--gpu-architecture=sm_{}", self.architecture);
        let options = [&[&*architecture, "--std=c++17"], options].concat();
        let build = || {
            self.run_in_time(source, &options, expressions)
                .map_err(|log| Error::from(ErrorKind::Compile { kernel: kernel.into(), log }))
        };
        let inputs = || format!("{} {options:?} {expressions:?}\n{source}", self.version);
        cache.map_or_else(build, |cache| cache.get_or_build(&inputs(), build))
    }

    /// NVRTC has been seen to loop for ever, and cannot be interrupted. So it gets a thread of its
    /// own, which is left behind if it takes too long.
    fn run_in_time(
        &self,
        source: &str,
        options: &[&str],
        expressions: &[String],
    ) -> Result<Vec<u8>, String> {
        let (source, expressions) = (source.to_owned(), expressions.to_vec());
        let options: Vec<_> = options.iter().map(|&option| option.to_owned()).collect();
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new()
            .name("anabranch-nvrtc".into())
            .stack_size(STACK_BYTES)
            .spawn(move || sender.send(run_nvrtc(&source, &options, &expressions)))
            .map_err(|error| format!("cannot start a thread for NVRTC: {error}"))?;
        receiver.recv_timeout(self.time_limit).map_err(|error| match error {
            RecvTimeoutError::Timeout => format!(
                "NVRTC did not finish within {:?}; ANABRANCH_COMPILE_SECONDS sets that limit",
                self.time_limit
            ),
            RecvTimeoutError::Disconnected => "the call to NVRTC panicked".into(),
        })?
    }
}

fn run_nvrtc(source: &str, options: &[String], expressions: &[String]) -> Result<Vec<u8>, String> {
    let c_string = |text: &str| CString::new(text).map_err(|error| error.to_string());
    let expressions: Vec<_> =
        expressions.iter().map(|text| c_string(text)).collect::<Result<_, _>>()?;
    // cudarc would panic on a zero byte in an option.
    options.iter().try_for_each(|option| c_string(option).map(drop))?;
    let source = c_string(source)?;
    let program = result::create_program(&source, None).map_err(|error| error.to_string())?;
    // SAFETY: the program, which owns the symbols, lives until it is destroyed here, and the cubin's
    // buffer has the size that NVRTC asks for.
    unsafe {
        let compile = || -> Result<Option<Vec<u8>>, result::NvrtcError> {
            for expression in &expressions {
                sys::nvrtcAddNameExpression(program, expression.as_ptr()).result()?;
            }
            result::compile_program(program, options)?;
            let (mut built, mut symbol, mut size) = (Vec::new(), std::ptr::null(), 0);
            for expression in &expressions {
                sys::nvrtcGetLoweredName(program, expression.as_ptr(), &mut symbol).result()?;
                built.extend(CStr::from_ptr(symbol).to_bytes_with_nul());
            }
            sys::nvrtcGetCUBINSize(program, &mut size).result()?;
            if size == 0 {
                return Ok(None);
            }
            let start = built.len();
            built.resize(start + size, 0);
            sys::nvrtcGetCUBIN(program, built[start..].as_mut_ptr().cast()).result()?;
            Ok(Some(built))
        };
        let built = compile().map_err(|error| match result::get_program_log(program) {
            Ok(log) => format!("{error}: {}", CStr::from_ptr(log.as_ptr()).to_string_lossy()),
            Err(_) => error.to_string(),
        });
        let _ = result::destroy_program(program);
        built?.ok_or_else(|| "these options make NVRTC produce no cubin".into())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    impl Compiler {
        /// Says so if the test must be skipped.
        pub(crate) fn uncached(architecture: i32) -> Option<Self> {
            let compiler = Self::new(architecture).inspect_err(|error| {
                assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "{error}");
                // Unlike `eprintln!`, this gets past the test runner's capture.
                writeln!(std::io::stderr(), "SKIPPED: a test of compilation: {error}").unwrap();
            });
            compiler.ok().map(|compiler| Self { cache: None, ..compiler })
        }
    }

    #[test]
    fn options_that_leave_no_cubin_are_an_error() {
        let Some(compiler) = Compiler::uncached(90) else { return };
        let built = compiler.compile_foreign("__global__ void k() {}", "k", &["-dlto"]);
        let error = built.map(drop).unwrap_err().to_string();
        assert!(error.contains("no cubin"), "{error}");
    }

    #[test]
    fn a_compilation_past_its_time_limit_is_an_error_and_later_ones_work() {
        let Some(compiler) = Compiler::uncached(90) else { return };
        let hasty = Compiler { time_limit: Duration::ZERO, ..compiler.clone() };
        let error = hasty.compile_status().unwrap_err().to_string();
        assert!(error.contains("`status`") && error.contains("did not finish"), "{error}");
        assert!(compiler.compile_status().unwrap().starts_with(b"\x7fELF"));
    }
}
