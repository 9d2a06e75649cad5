// Preloaded into a process, this makes the CPU report no AVX-512, AMX or AVX-VNNI, so that every library in
// it takes its AVX2 kernels. ONNX Runtime has no setting for that. Linux turns each CPUID instruction into a
// signal, whose handler answers in its place.
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>

namespace {

bool allow_cpuid(bool is_allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, is_allowed ? 1 : 0) == 0; }

void answer_cpuid(int /*signal*/, siginfo_t* info, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (info->si_code != SI_KERNEL ||
      std::memcmp(reinterpret_cast<void*>(registers[REG_RIP]), "\x0f\xa2", 2) != 0)
    return void(std::signal(SIGSEGV, SIG_DFL));  // a real fault, which now happens again
  const auto leaf = static_cast<unsigned>(registers[REG_RAX]);
  const auto subleaf = static_cast<unsigned>(registers[REG_RCX]);
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  allow_cpuid(true);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(false);
  if (leaf == 7 && subleaf == 0) {
    b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
    c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ);
    d = d & ~(0xFU << 22);  // AMX and AVX512-FP16
  }
  if (leaf == 7 && subleaf == 1) a = d = 0;  // only later extensions
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

[[gnu::constructor]] void start() {
  struct sigaction action {};
  action.sa_sigaction = answer_cpuid;
  action.sa_flags = SA_SIGINFO;
  if (sigaction(SIGSEGV, &action, nullptr) == 0 && allow_cpuid(false)) return;
  std::fputs("hide_avx512: this CPU cannot trap CPUID\n", stderr);
  _exit(1);
}

}  // namespace
