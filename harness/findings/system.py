"""What to say when the system refuses something, memory runs out, or CUDA or TensorFlow fails."""

import errno
import os
import re
import traceback

from harness.findings.finding import HarnessError, stop

# "No algorithm worked" alone is not one: it also means a convolution that cuDNN cannot run.
_NO_MEMORY = re.compile(
    r"Dst tensor is not initialized|RESOURCE_EXHAUSTED|_ALLOC_FAILED|out of memory", re.IGNORECASE
)
OTHER_BUILD = "use a TensorFlow that was built for this card; launch/install.py installs beside it"
SEE_DOCTOR = "run harness doctor; TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own log"

# The first that matches is taken.
_GPU_ADVICE = {
    _NO_MEMORY.pattern: "free the GPU's memory; nvidia-smi lists the programs that hold it",
    r"INVALID_PTX|UNSUPPORTED_PTX|CUDA_ERROR_INVALID_HANDLE|no kernel image": OTHER_BUILD,
    r"driver version is insufficient|DRIVER_MISMATCH": "update the NVIDIA driver, and restart",
    r"busy or unavailable": "stop the program that has the GPU to itself; nvidia-smi names it",
    r"libdevice|ptxas|JIT compilation failed": "install the gpu extra, which has CUDA's compiler",
    r"No algorithm worked|DNN library|No DNN|CUDNN_STATUS": (
        "install the gpu extra, for a cuDNN that suits TensorFlow and older cards; "
        "if this is one layer's fault, try another --precision"
    ),
    r"CUDA_ERROR|CUBLAS_STATUS|\bcuda[A-Z]\w+\(|CUDA runtime": SEE_DOCTOR,
}
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_PERMISSIONS = "check the permissions of the file and of the folders above it"
_MOUNT = "check the disk or the network mount that holds it"
_MEMORY = "free some memory or raise its limit (ulimit -v, or the container's)"
_ADVICE = {
    errno.EACCES: _PERMISSIONS,
    errno.EPERM: _PERMISSIONS,
    errno.ENOSPC: "make room on that disk, or write to another",
    errno.EDQUOT: "make room within your disk quota, or write to another disk",
    errno.EFBIG: "raise the limit on a file's size (ulimit -f), or write to another disk",
    errno.EROFS: "write to a disk that is not mounted read-only",
    errno.EMFILE: "raise the limit on open files, as with ulimit -n 4096",
    errno.ENFILE: "close other programs, or raise the system's limit on open files (fs.file-max)",
    errno.ENOMEM: _MEMORY,
    errno.EAGAIN: "stop other jobs, or raise the limit on processes and threads (ulimit -u)",
    errno.ENOENT: "check the path, and that nothing has moved or removed it",
    errno.ENOTDIR: "check the path: a part of it is a file, where a folder is needed",
    errno.EISDIR: "name a file: this is a folder",
    errno.EEXIST: "choose another path, or move what is there",
    errno.ENAMETOOLONG: "use a shorter name or path",
    errno.ELOOP: "fix the symbolic links in the path, which form a loop",
    errno.ENOLCK: "use a disk that supports file locks",
    errno.EIO: _MOUNT,
    errno.ESTALE: _MOUNT,
    errno.ENOTCONN: _MOUNT,
    errno.ETIMEDOUT: _MOUNT,
}
# How the loader, the thread library and C++ say that memory is short.
_MEMORY_SIGNS = (
    "failed to map segment",
    "cannot map zero-fill pages",
    "cannot allocate memory",
    "can't start new thread",
    "std::bad_alloc",
)
_STACK = {"tensorflow": "TensorFlow", "tf_keras": "tf-keras", "tensorboard": "TensorBoard"}


def is_gpu_memory_short(text: str) -> bool:
    return bool(_NO_MEMORY.search(text))


def gpu_advice(text: str) -> str | None:
    """Returns the fix for a GPU's error, or None if it does not seem to be one."""
    found = (remedy for sign, remedy in _GPU_ADVICE.items() if re.search(sign, text, re.IGNORECASE))
    return next(found, None)


def errno_of(error: BaseException) -> int | None:
    """Returns the system's error number. TensorFlow's errors have only its words."""
    if isinstance(error, OSError) and error.errno:
        return error.errno
    quoted = (number for number in _ADVICE if os.strerror(number) in str(error))
    return max(quoted, key=lambda number: len(os.strerror(number)), default=None)


def advice(error: BaseException) -> str:
    return _ADVICE.get(errno_of(error) or 0, "check the path, and the disk that holds it")


def system_failure(error: Exception, command: str) -> HarnessError | None:
    """Returns the finding for an unhandled error, or None if it is not the system's."""
    if isinstance(error, HarnessError):
        return None
    if isinstance(error, MemoryError):
        error.__traceback__ = None  # Its frames hold the memory that the message needs.
    is_tensorflows = type(error).__module__.startswith("tensorflow.")
    number = errno_of(error) if is_tensorflows or isinstance(error, OSError) else None
    if number in (None, errno.ENOMEM) and _is_out_of_memory(error):
        return stop(
            "out-of-memory",
            f"{command} ran out of memory",
            f"fix: {_MEMORY}, then run this again",
            "or: use smaller images, a smaller batch or fewer --workers, where those apply",
        )
    if number not in (errno.EMFILE, errno.ENFILE) and (package := _failed_import(error)):
        return _broken(package, error)
    if isinstance(error, OSError):
        is_path = isinstance(error.filename, str | bytes | os.PathLike)
        message = error.strerror or str(error)
        file = os.fsdecode(error.filename) if is_path else None
    elif number:
        message, file = str(getattr(error, "message", error)), None
    elif (is_tensorflows or type(error) is RuntimeError) and (remedy := gpu_advice(str(error))):
        lines = str(getattr(error, "message", error)).strip().splitlines()
        cause = next((line.strip() for line in lines if gpu_advice(line)), lines[-1])
        return stop("gpu-failed", f"{command} failed on a GPU: {cause}", f"fix: {remedy}")
    else:
        return None
    message = message if file else f"{command} cannot continue: {message}"
    return stop("file-unwritable", message, f"fix: {advice(error)}; then run this again", file=file)


def _failed_import(error: Exception) -> str | None:
    """Names the part of TensorFlow that was being imported. A broken one can raise anything."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    modules = [f.f_globals.get("__name__") for f in frames if f.f_code.co_name == "<module>"]
    if isinstance(error, ImportError):
        modules.append(error.name)
    packages = (str(module).partition(".")[0] for module in modules)
    return next((_STACK[package] for package in packages if package in _STACK), None)


def _broken(package: str, error: BaseException) -> HarnessError:
    if str(error).startswith("Traceback"):  # as when TensorFlow's native library does not load
        error = error.__context__ or error
    reason = next(filter(None, map(str.strip, str(error).splitlines())), "")
    return stop(
        "tensorflow-broken",
        f"{package} cannot be imported: {type(error).__name__}: {reason}",
        "it is missing or damaged, or a package that it uses, such as NumPy, is not compatible",
        "fix: install detection-harness again in a new virtual environment",
        "or: run pip check, which names the packages that are not compatible",
    )


def _is_out_of_memory(error: BaseException) -> bool:
    """Looks through the causes too, since an import can fail for lack of memory."""
    if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
        return True
    if any(sign in str(error).lower() for sign in _MEMORY_SIGNS):
        return True
    cause = error.__cause__ or error.__context__
    return cause is not None and _is_out_of_memory(cause)
