# Reads the tables of results, and prints each target that they bear on.

function verdict(value, limit, sense) {
  if (limit == "") return "-"
  return sense " " limit ": " ((sense == ">=" ? value >= limit + 0 : value <= limit + 0) ? "met" : "missed")
}

function target(name, value, sense, reach, aim) {
  print name, sprintf("%.3f", value), verdict(value, reach, sense), verdict(value, aim, sense)
}

function ratio(name, above, below, sense, reach, aim) {
  if (above + 0 > 0 && below + 0 > 0) target(name, above / below, sense, reach, aim)
}

BEGIN { FS = OFS = "\t"; print "target", "measured", "reach", "aim" }
FNR == 1 { next }
FILENAME ~ /webhook.tsv$/ { cpu[$1, $2] = $3 }
FILENAME ~ /memory.tsv$/ && $2 == "hostmark" { peak[$1] = $3 }
FILENAME ~ /mix.tsv$/ { mix[$1] = $4 }
FILENAME ~ /apiserver.tsv$/ { added[$1] = $4 }

END {
  split("create apply-server-side-update", cases, " ")
  for (i = 1; i in cases; i++) {
    name = cases[i]
    ratio("CPU, OPA / hostmark, " name, cpu[name, "opa"], cpu[name, "hostmark"], ">=", 14, 20)
    ratio("CPU, hostmark / floor, " name, cpu[name, "hostmark"], cpu[name, "floor"], "<=", 1.7, 1.25)
  }
  for (way in mix) target("CPU, mix / its parts sent by " way, mix[way], "<=", 1.15, 1)
  ratio("CPU, 1 MiB / 100 KB", cpu["create-1mib", "hostmark"], cpu["create-100kb", "hostmark"], "<=", 11, "")
  if ("small" in peak) target("peak MB, after the small cases", peak["small"], "<=", 20, 12)
  if ("large" in peak) target("peak MB, after the large cases", peak["large"], "<=", 20, 12)
  if ("one-call" in added)
    target("p50 ms added by /admit: half of OPA's; the native policy's", added["one-call"] + 0, "<=",
      added["opa"] / 2, added["native"])
}
