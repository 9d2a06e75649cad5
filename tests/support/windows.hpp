#pragma once

#undef _WIN32_WINNT
#define _WIN32_WINNT 0x0A00
#define NTDDI_VERSION 0x0A000006  // has pseudoconsoles
#include <windows.h>

#include "support/testing.hpp"

/// Starts a program, and returns its process.
HANDLE start_program(const std::vector<std::string>& command, STARTUPINFOEXW startup = {});
/// Waits for the process, and closes it.
int exit_status(HANDLE process);
