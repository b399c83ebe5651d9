"""The names of the system's counters, which the sampler writes and the analysis reads."""

RESIDENT_MEMORY = "Resident memory"
PEAK_MEMORY = "Peak resident memory"
CPU_TIME = "CPU time"
CPU_WAIT = "CPU wait"  # of the working thread that waited longest
CPU_WAIT_FOR_OTHERS = "CPU wait due to other programs"  # the part of it that their use of the CPUs explains

# A board has any number of these. Each name goes on with what it measures.
CPU_FREQUENCY = "Frequency of CPU "
CPU_FREQUENCY_LIMIT = "Frequency limit of CPU "
DEVICE_FREQUENCY = "Frequency of device "
TEMPERATURE = "Temperature of "
THROTTLING = "Throttling by "  # 0 if there is none
# The counters that findings rest on.
PREFIXES = (RESIDENT_MEMORY, CPU_TIME, CPU_WAIT, CPU_FREQUENCY, TEMPERATURE, THROTTLING)

# Two more counters tie their file to its capture: the CRC-32 of so many bytes from the capture's start.
CHECKED_BYTES, CHECKSUM = "Checked bytes of the capture", "Checksum of the capture"
