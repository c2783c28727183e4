# shellcheck shell=bash
# What a server has used, from /proc. A webhook behind --url has no process here, and gets "-".

# Each thread's id and its nanoseconds on a CPU. The totals in /proc/PID/stat move in steps of 10 ms.
thread_times() {
  [[ -f ${work:?}/$1.pid ]] || return 0
  grep -sH '' "/proc/$(<"$work/$1.pid")"/task/*/schedstat | tr : ' ' || true
}

start_meter() { thread_times "$1" >"$work/meter"; }

# cpu_micros NAME REVIEWS, since start_meter. By thread, because an idle one may have ended since.
cpu_micros() {
  thread_times "$1" | awk -v reviews="$2" -v meter="$work/meter" '
    BEGIN { while ((getline <meter) > 0) before[$1] = $2 }
    { used += $2 - before[$1] }
    END { print used ? sprintf("%.1f", used / 1000 / reviews) : "-" }'
}

peak_megabytes() { awk '$1 == "VmHWM:" { printf "%.1f", $2 * 1024 / 1e6 }' "/proc/$(<"$work/$1.pid")/status"; }
