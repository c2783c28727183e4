# shellcheck shell=bash
# Sends reviews with h2load, and fails on any error.

connections=16
top_rate=500 # The most reviews a second of a paced run.
unsettled=3 # The first requests of a paced connection wait behind handshakes, and are not timed.
protocol=http/1.1 # Or h2.

# send REPORT COUNT BYTES H2LOAD_ARGUMENT...: all must succeed, with that many bytes in reply.
# A refusal is a 200 too, but has another length.
send() {
  local report=$1 count=$2 bytes=$3 flags=()
  shift 3
  [[ $protocol == h2 ]] || flags=(--h1)
  h2load "${flags[@]}" --requests "$count" --connection-inactivity-timeout 30 \
    --header 'content-type: application/json' "$@" >"$report" 2>&1 || true
  report=$(grep -v '^progress' "$report")
  [[ $report == *"Application protocol: $protocol"* && $report == *"status codes: $count 2xx"* &&
    $report == *" $count succeeded, 0 failed, 0 errored, 0 timeout"* && $report == *"($bytes) data"* ]] ||
    die "expected $count successes and $bytes bytes of data over $protocol from 'h2load $*', but got: $report"
}

# drive CONTENDER CASE COUNT [RATE] sends about COUNT reviews, and sets $sent and $elapsed, in µs.
# A case's files share the count, the connections and the rate. With a rate, each request is logged
# in $work/paced.*.
drive() {
  local name=$1 rate=${4:-} files each clients i pace=() pids=() began
  mapfile -t files <<<"${reviews_of[$2]:?}"
  each=$((($3 + ${#files[@]} - 1) / ${#files[@]}))
  clients=$(((connections + ${#files[@]} - 1) / ${#files[@]}))
  ((clients <= each)) || clients=$each
  # Few reviews on many connections would all be first requests.
  [[ ! $rate ]] || ((clients <= rate / 10 + 1)) || clients=$((rate / 10 + 1))
  [[ ! $rate ]] || each=$((each + clients * unsettled)) settling=$((clients * unsettled))
  rm -f "${work:?}"/paced.*

  began=${EPOCHREALTIME/./}
  for i in "${!files[@]}"; do
    # Connections open one by one, or their timers would fire together.
    [[ ! $rate ]] || pace=(--rps "$((1000000 * rate / ${#files[@]} / clients))e-6" --log-file "$work/paced.$i"
      --rate 1 --rate-period "$((1000 * ${#files[@]} / rate))ms")
    send "$work/report.$i" "$each" "$((each * ${reply_bytes[$name ${files[i]}]:?}))" \
      --clients "$clients" "${pace[@]}" --data "${files[i]}" "${url[$name]:?}" &
    pids+=($!)
  done
  for i in "${pids[@]}"; do wait "$i" || die "$name failed on $2"; done
  elapsed=$((${EPOCHREALTIME/./} - began)) sent=$((each * ${#files[@]}))
}

# Prints the start and the duration, in µs, of each timed request of the last paced drive.
paced_requests() {
  local file
  for file in "$work"/paced.*; do sort -n "$file" | tail -n "+$((settling + 1))" | cut -f1,3; done
}

# Prints how many a second that drive really sent.
paced_rate() {
  paced_requests | sort -n | awk 'NR == 1 { first = $1 } END { print (NR > 1 ? int((NR - 1) * 1e6 / ($1 - first) + 0.5) : "-") }'
}

# reviews_in MICROSECONDS LEAST prints how many would take that long, going by the last drive.
reviews_in() {
  local count=$((sent * $1 / elapsed))
  echo $((count > $2 ? count : $2))
}

# arrival_rate CASE prints the top rate, or as many as make 5 MB.
arrival_rate() {
  local rate=$((5000000 / $(wc -c <"${reviews_of[$1]%%$'\n'*}") + 1))
  echo $((rate < top_rate ? rate : top_rate))
}
