#pragma once

#include <fstream>
#include <string>

/// A figure of this process: "VmRSS:" for its memory now, "VmHWM:" for its peak.
inline double megabytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == key) status >> kilobytes;
  }
  return kilobytes / 1024;
}
