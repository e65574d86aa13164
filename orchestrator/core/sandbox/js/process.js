// This file provides the process and performance globals, which have no access to the operating system.

const { EMITTER_METHODS, defineUnsupported } = loadModule("unsupported");

const process = { env: {}, nextTick: (callback, ...args) => queueMicrotask(() => callback(...args)) };
defineUnsupported(
  process,
  "process",
  `abort addUncaughtExceptionCaptureCallback availableMemory binding chdir constrainedMemory cpuUsage cwd dlopen
  emitWarning execve exit getActiveResourcesInfo getBuiltinModule getegid geteuid getgid getgroups getuid
  hasUncaughtExceptionCaptureCallback hrtime initgroups kill loadEnvFile memoryUsage openStdin reallyExit ref
  resourceUsage setSourceMapsEnabled setUncaughtExceptionCaptureCallback setegid seteuid setgid setgroups setuid
  stderr stdin stdout threadCpuUsage umask unref uptime`,
);
defineUnsupported(process, "process", EMITTER_METHODS);
const performance = defineUnsupported(
  host.performance,
  "performance",
  `addEventListener clearMarks clearMeasures clearResourceTimings dispatchEvent eventLoopUtilization getEntries
  getEntriesByName getEntriesByType mark markResourceTiming measure removeEventListener setResourceTimingBufferSize
  timerify toJSON`,
);

return { performance, process };
