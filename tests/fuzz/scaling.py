"""Find parsers whose run time is superlinear in the size of the input: `python -m tests.fuzz.scaling`."""

import sys
import time

from tests.fuzz.targets import TARGETS

FRAGMENTS = [
    *"{ {{ } {a {{a [ [' [\" ]( ![ [a]( < <a ' \" ` \\ \\\" \\' / /[ /* =/ * ** _ a_ ~~ 1 1. a a. # - % ://a".split(),  # noqa: SIM905
    *(" ", "\n", "\t\n", "= ", "{a ", "{{a}}", "[1],", "```\n", "<li>a</li>", "<p>a</p>", "<b>", ".min(1)", ".array()"),
]
TEMPLATES = {
    "templates": ["%s", "{{%s}}"],
    "zod": ["%s", "z.string()%s"],
    "editor_html": ["-%s!", "<ol>%s</ol>"],
    "fastgpt_values": ["%s!", "[%s]"],
    "bodies": ["{{x}}%s", '{"a": {{x}}, "b": [%s]}'],
    "stream": ["\1%s"],
}
SIZES = (4_000, 16_000, 64_000, 256_000, 1_024_000)


def find_superlinear_size(target, template, fragment):
    """Return `(size, seconds)` for the first fourfold size increase that takes over ten times as long, or None."""
    previous_seconds = float("inf")
    for size in SIZES:
        data = (template % (fragment * (size // len(fragment)))).encode()
        start_time = time.process_time()
        target(data)
        seconds = time.process_time() - start_time
        if seconds > 0.3 and seconds > 10 * previous_seconds:
            return size, seconds
        previous_seconds = seconds
    return None


def main():
    failed = False
    for name in sys.argv[1:] or TEMPLATES:
        for template, fragment in ((template, fragment) for template in TEMPLATES[name] for fragment in FRAGMENTS):
            try:
                failure = (
                    measurement := find_superlinear_size(TARGETS[name][0], template, fragment)
                ) and "{:,} bytes take {:.1f} s".format(*measurement)
            except Exception as error:
                failure = type(error).__name__
            if failure:
                failed = True
                print(f"{name}: {template!r} around {fragment!r} repeated: {failure}", flush=True)
        print(f"{name}: {len(TEMPLATES[name]) * len(FRAGMENTS)} texts tried", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
