"""Which of the compiler's and the linker's protections a program has."""

import re
import subprocess

from support.needs import need_programs


def missing_protections(program):
    need_programs("objdump")
    headers, image = subprocess.check_output(["objdump", "-p", program], text=True), program.read_bytes()
    found = {"stack protector": b"__stack_chk_fail" in image or b"stack smashing detected" in image,
             "fortified": re.search(rb"__(memcpy|read|recv|v?sn?printf)_chk|buffer overflow detected", image),
             "assertions": b"__n < this->size()" in image}
    if program.suffix == ".exe":
        found |= {flag: flag in headers for flag in ("DYNAMIC_BASE", "HIGH_ENTROPY_VA", "NX_COMPAT")}
    else:
        flags = int(re.search(r"FLAGS_1 +(\w+)", headers + "FLAGS_1 0")[1], 16)
        found |= {"PIE": flags & 0x8000000, "full RELRO": "RELRO" in headers and flags & 1,
                  "no executable stack": re.search(r"STACK .*\n.*flags rw-", headers)}
    return {name for name, has in found.items() if not has}
