"""Runs the micro-kernels for narrow products on emulated CPUs, beside the interpreter.

For each CPU, write_cases.cpp compiles the cases of tests/cpp/compiler/narrow_cases.cpp. They are
linked with check.c, and run by QEMU (Arm) or by Bochs (x86, since QEMU lacks AVX-512 and VNNI).
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
TIME_LIMIT = 300  # In seconds, for one run of an emulator.


class Machine(NamedTuple):
    isa: str
    cpu: str  # The emulator's name for it.
    micro_kernels: list[str]
    instruction: str  # The generated code must contain it.


# Each CPU is an early one with the instruction, so that code which needs more than that fails.
MACHINES = {
    "arm_dot": Machine("neon", "cortex-a76", ["arm_dot"], "sdot"),
    "avx512_vnni": Machine("avx512", "corei7_icelake_u", ["avx512_vnni"], "vpdpbusd"),
    "avx_vnni": Machine("avx2", "arrow_lake", ["avx_vnni"], "vpdpbusd"),
    "avx_vnni_beside_avx512": Machine("avx512", "sapphire_rapids", ["avx_vnni"], "vpdpbusd"),
    "avx512_bf16": Machine("avx512", "sapphire_rapids", ["avx512_bf16"], "vdpbf16ps"),
    "avx512": Machine("avx512", "corei7_skylake_x", ["pmaddwd", "widening", "nibbles"], "vpmaddwd"),
    "avx512_bytes": Machine("avx512", "corei7_skylake_x", ["pmaddubsw"], "vpmaddubsw"),
    "neon": Machine("neon", "cortex-a53", ["widening", "nibbles"], "fmla"),
}

# Bochs 3.0 multiplies the one-byte offset in a memory operand of vdpbf16ps by 4, where a CPU
# multiplies it by 64. Only tiles of one row have such operands, so Bochs cannot judge these cases.
MISREAD_BY_BOCHS = [
    "avx512_bf16_bfloat16_bfloat16: one row, 1x72x150",
    "avx512_bf16_bfloat16_bfloat16: open rows, 1x24x35",
]

# Bochs loads up to four files, each within one block of its memory. x86.ld skips the first block.
BLOCK_BYTES = 8 << 20
BOCHS_SETTINGS = """
cpu: model={cpu}, reset_on_triple_fault=0
memory: guest=64, host=64, block_size={block_kilobytes}
romimage: file=rom.bin
vgaromimage: file={root}/usr/share/vgabios/vgabios.bin
port_e9_hack: enabled=1
display_library: term
sound: driver=dummy
log: bochs.log
panic: action=fatal
"""


def link(folder: Path, target: str, *flags) -> None:
    command = ["clang-19", f"--target={target}", "-std=c23", "-O2", "-ffreestanding", "-nostdlib"]
    command += ["-static", "-fuse-ld=lld", "-Wall", "-Werror", f"-I{HERE}", *flags]
    sources = [HERE / "check.c", folder / "cases.c", *sorted(folder.glob("kernel_*.o"))]
    subprocess.run([*command, *sources, "-o", folder / "check"], check=True)


def output_of(command: list, folder: Path, **environment: str) -> str:
    """What an emulator prints. Only the program's last line tells whether it ran to its end."""
    return subprocess.run(
        command,
        cwd=folder,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=TIME_LIMIT,
    ).stdout


def run_in_qemu(folder: Path, cpu: str) -> str:
    link(folder, "aarch64-linux-gnu", HERE / "start_arm.S")
    return output_of(["qemu-aarch64", "-cpu", cpu, "./check"], folder)


def run_in_bochs(folder: Path, cpu: str, root: Path) -> str:
    link(folder, "x86_64-linux-gnu", HERE / "start_x86.S", "-T", HERE / "x86.ld")
    for part in "rom", "program":
        copy = ["llvm-objcopy-19", "-O", "binary", "-j", f".{part}", "check", f"{part}.bin"]
        subprocess.run(copy, cwd=folder, check=True)
    settings = BOCHS_SETTINGS.format(cpu=cpu, root=root, block_kilobytes=BLOCK_BYTES >> 10)
    program = (folder / "program.bin").read_bytes()
    for block, start in enumerate(range(0, len(program), BLOCK_BYTES), 1):
        (folder / f"{block}.bin").write_bytes(program[start : start + BLOCK_BYTES])
        settings += f"optramimage{block}: file={block}.bin, address={block * BLOCK_BYTES:#x}\n"
    (folder / "bochsrc").write_text(settings)
    # This Bochs needs a newer C library than the system's, so it is started by its own loader.
    libraries = root / "usr/lib/x86_64-linux-gnu"
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    bochs = [root / "usr/bin/bochs-bin", "-q", "-f", "bochsrc"]
    plugins = str(libraries / "bochs/plugins")
    return output_of([*loader, *bochs], folder, LTDL_LIBRARY_PATH=plugins, TERM="vt100")


def report(name: str, output: str, folder: Path) -> bool:
    """Prints what check.c has found, and tells whether all is well."""
    agreeing = re.findall(r"case (.*) agrees\n", output)
    print(f"{name}: {len(agreeing)} cases agree on {MACHINES[name].cpu}", flush=True)
    is_well = True
    for case, element in re.findall(r"case (.*) differs at element (\d+)\n", output):
        if case in MISREAD_BY_BOCHS:
            print(f"  NOT CHECKED, because of a fault in Bochs: {case}")
        else:
            print(f"  FAILED at element {element}: {case}")
            is_well = False
    if not agreeing or "finished\n" not in output:
        print("  FAILED to finish:", output.rpartition(" agrees\n")[2], sep="\n")
        is_well = False
    if not is_well:
        print(f"  The kernels and the emulator's log are in {folder}.")
    return is_well


def passes(name: str, options: argparse.Namespace) -> bool:
    machine = MACHINES[name]
    folder = options.folder / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    subprocess.run([options.writer, folder, machine.isa, *machine.micro_kernels], check=True)
    if not any(machine.instruction in file.read_text() for file in folder.glob("kernel_*.s")):
        print(f"{name}: no kernel in {folder} contains {machine.instruction}")
        return False
    if options.corrupt:
        # The data ends with the last element of the last case's expected result.
        data = bytearray((folder / "data.bin").read_bytes())
        data[-1] ^= 0x40
        (folder / "data.bin").write_bytes(data)

    if machine.isa == "neon":
        output = run_in_qemu(folder, machine.cpu)
    else:
        output = run_in_bochs(folder, machine.cpu, options.bochs)
    return report(name, output, folder)


def main() -> int:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writer", type=path, required=True, help="write_cases.cpp's program")
    parser.add_argument("--bochs", type=path, required=True, help="where setup.sh unpacked it")
    parser.add_argument("--folder", type=path, required=True, help="for the generated files")
    parser.add_argument("--corrupt", action="store_true", help="spoil a value, to see a failure")
    parser.add_argument("machines", nargs="*", help=f"some of {', '.join(MACHINES)}")
    options = parser.parse_args()
    for name in options.machines:
        if name not in MACHINES:
            parser.error(f"there is no machine {name}")
    results = [passes(name, options) for name in options.machines or MACHINES]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
