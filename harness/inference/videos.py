"""Reading and writing videos through PyAV, one frame at a time."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from PIL import Image

from harness.findings.finding import HarnessError, stop
from harness.findings.system import advice
from harness.images.drawing import Pixels
from harness.storage.files import replacing
from harness.text import plural

# A playlist under a video's name must not make FFmpeg open other files or addresses.
_NOTHING_ELSE = {"protocol_whitelist": "none"}
_USUAL_RATE = Fraction(25)
_TICK = Fraction(1, 90_000)  # of the written video's clock
_MOST_MISSING_SECONDS = 1.0  # Headers round their durations.
_BT_601 = 6  # the colours that FFmpeg converts RGB to
_HDR_CURVES = 16, 18  # PQ and HLG, which look washed out unless they are converted
_TO_ORDINARY_COLOURS = {"dst_color_trc": 1, "dst_color_primaries": 1}  # BT.709
_MOST_STRETCH = 8  # Pixels of a stranger shape come from a damaged header.


class VideoFrame(NamedTuple):
    number: int  # from 0
    seconds: float  # since the first frame
    pixels: Pixels  # as a player shows them

    def at_size_of(self, first: "VideoFrame") -> Pixels:
        """Returns the pixels at the first frame's size, since a stream may change its own."""
        if self.pixels.shape == first.pixels.shape:
            return self.pixels
        height, width = first.pixels.shape[:2]
        return np.asarray(Image.fromarray(self.pixels).resize((width, height)))


def require_pyav(path: Path) -> None:
    if not importlib.util.find_spec("av"):
        remedy = "fix: pip install 'detection-harness[video]', or pip install av"
        raise stop("extra-missing", "a video needs the video extra", remedy, file=str(path))


class _Display:
    """Turns each decoded frame into the picture that a player shows."""

    def __init__(self, stream: Any) -> None:
        from av.video.reformatter import VideoReformatter

        self._codec, self._converter = stream.codec_context, VideoReformatter()
        # The container's pixel shape wins. The codec's own may change along the stream.
        stated = stream.sample_aspect_ratio
        self._pixel_shape = None if stated == self._codec.sample_aspect_ratio else stated
        self._matrix = [1, 0, 0, 0, 1]  # Some streams give theirs only with the first frame.

    def pixels(self, frame: Any) -> Pixels:
        from av.sidedata.sidedata import SideDataContainer

        stretch = self._pixel_shape or self._codec.sample_aspect_ratio or 1
        stretch = stretch if 1 / _MOST_STRETCH <= stretch <= _MOST_STRETCH else 1
        colours: Any = _TO_ORDINARY_COLOURS if frame.color_trc in _HDR_CURVES else {}
        width = max(1, round(frame.width * stretch))
        pixels = self._converter.reformat(frame, width, format="rgb24", **colours).to_ndarray()
        # frame.side_data would make a cycle, which keeps each frame until the collector runs.
        side_data: Any = cast(Any, SideDataContainer)(frame)
        if (matrix := side_data.get("DISPLAYMATRIX")) is not None:
            self._matrix = np.frombuffer(matrix, np.int32).tolist()
        x_from_x, y_from_x, _, x_from_y, y_from_y = self._matrix[:5]
        across, down = x_from_x, y_from_y
        if abs(y_from_x) > abs(x_from_x):
            pixels, across, down = pixels.swapaxes(0, 1), x_from_y, y_from_x
        flipped = tuple(axis for axis, scale in enumerate((down, across)) if scale < 0)
        return np.ascontiguousarray(np.flip(pixels, flipped), np.uint8)


class Video:
    def __init__(self, path: Path, container: Any) -> None:
        self._path, self._container = path, container
        if not (stream := container.streams.best("video")):
            raise _broken(path, "this file holds no video stream")
        self._stream = stream
        self.rate: Fraction = stream.guessed_rate or stream.average_rate or _USUAL_RATE
        self._seconds = (container.duration or 0) / 1e6  # of all streams, as the header says
        if container.format.name == "avi":  # FFmpeg shortens its duration to suit a cut file.
            self._seconds = max(self._seconds, float(stream.frames * stream.time_base))
        self.length: int = stream.frames or round(self._seconds * self.rate)  # an estimate, or 0

    def __iter__(self) -> Iterator[VideoFrame]:
        """Yields the frames. If the file is damaged, it raises after the frames before that."""
        import av

        count, start, end, damaged, seconds = 0, None, 0.0, None, 0.0
        display = _Display(self._stream)
        # The clock of a transport stream starts again where two recordings are joined.
        may_restart = self._container.format.flags & av.format.Flags.ts_discont.value
        try:
            for packet in self._container.demux():
                if (tick := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, float((tick + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not self._stream:  # Sound may outlast the pictures.
                    continue
                for frame in packet.decode():
                    time = count / float(self.rate) if frame.time is None else frame.time
                    start = time if start is None else start
                    if may_restart and count and time - start <= seconds:
                        start = time - seconds - 1 / float(self.rate)
                    seconds = time - start
                    if frame.is_corrupt and damaged is None:
                        damaged = count
                    yield VideoFrame(count, seconds, display.pixels(frame))
                    count += 1
        except (av.FFmpegError, OSError) as error:
            message = f"this video breaks after {plural(count, 'frame')}: {error.strerror}"
            raise _broken(self._path, message) from None
        if not count:
            raise _broken(self._path, "this video has no frame that can be read")
        if self._seconds - end > max(_MOST_MISSING_SECONDS, 2 / float(self.rate)):
            message = (
                f"this video ends after {end:.1f} s, and its header says {self._seconds:.1f} s"
            )
            raise _broken(self._path, message)
        if damaged is not None:
            raise _broken(self._path, f"frame {damaged:,} is damaged, and later ones may be")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Video]:
    import av

    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(open(path, "rb"))  # FFmpeg would take a:b.mp4 for a URL.
            if not file.peek(1):
                raise _broken(path, "this file is empty")
            opened = av.open(file, "r", container_options=_NOTHING_ELSE, metadata_errors="replace")
        except av.FFmpegError as error:
            message = f"this is not a video that can be read, or it is cut short: {error.strerror}"
            raise _broken(path, message) from None
        except OSError as error:
            message = f"it cannot be read: {error.strerror}"
            raise stop(
                "file-unreadable", message, f"fix: {advice(error)}", file=str(path)
            ) from None
        yield Video(path, stack.enter_context(opened))


@contextlib.contextmanager
def writing(
    path: Path, like: Video, size: tuple[int, int]
) -> Iterator[Callable[[Pixels, float], None]]:
    """Gives a function that writes a frame at a time in seconds, as H.264 in MP4."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file, av.open(file, "w", format="mp4") as container:
        stream: Any = container.add_stream("h264", like.rate, {"preset": "veryfast"})
        stream.height, stream.width = (side + side % 2 for side in size)
        stream.pix_fmt, stream.time_base = "yuv420p", _TICK
        stream.codec_context.time_base, stream.codec_context.colorspace = _TICK, _BT_601
        last = -1

        def write(pixels: Pixels, seconds: float) -> None:
            nonlocal last
            picture = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            last = max(last + 1, round(seconds / _TICK))
            picture.pts, picture.time_base = last, _TICK
            container.mux(stream.encode(picture))

        yield write
        container.mux(stream.encode())


def _broken(path: Path, message: str) -> HarnessError:
    remedy = "fix: copy the file again; if it plays, save it again as MP4"
    return stop("video-undecodable", message, remedy, file=str(path))
