# shellcheck shell=bash
# shellcheck disable=SC2154 # webhook.sh sets the rounds and the contenders, and load.sh the counts.
# Compares the CPU per review in the mix with the mean of its parts, which have equal shares in it.
#
# An h2load sends only one file, so the mix has a process for each, and a server shares the cores with
# all of them. Each part is therefore measured twice: sent by one process, and by as many as the mix has.

compare_mix_with_parts() {
  local runs=$work/runs count=$((rounds > 1 ? 4000 : 2)) parts part round way
  local -A cpu
  log "Measuring the mix against its parts"
  mapfile -t parts <<<"${reviews_of[$mix]}"
  rm -rf "$runs" && mkdir "$runs"
  for ((round = 0; round < rounds; round++)); do
    for part in "${parts[@]}"; do
      reviews_of[alone]=$part
      reviews_of[crowded]=$(for _ in "${parts[@]}"; do echo "$part"; done)
      for way in alone crowded "$mix"; do
        start_meter hostmark
        drive hostmark "$way" "$count"
        cpu_micros hostmark "$sent" >>"$runs/$way.$round"
      done
    done
    for way in alone crowded "$mix"; do mean "$runs/$way.$round" >>"$runs/$way"; done
  done

  for way in alone crowded "$mix"; do cpu[$way]=$(median "$runs/$way"); done
  row mix parts_sent_by parts_cpu_us mix_cpu_us ratio
  mix_row 'as many clients as the mix' "${cpu[crowded]}" "${cpu[$mix]}"
  mix_row 'one client' "${cpu[alone]}" "${cpu[$mix]}"
}

mix_row() { row mix "$@" "$(awk "BEGIN { printf \"%.2f\", $3 / $2 }")"; }
