# Draws webhook.tsv as bars of CPU per review. The cases differ a thousandfold, so each has its own
# scale. The card has its own background, and so reads the same on light and dark pages.

function text(x, y, words, attributes) {
  gsub(/&/, "\\&amp;", words)
  gsub(/</, "\\&lt;", words)
  printf "<text x=\"%d\" y=\"%d\"%s>%s</text>\n", x, y, attributes, words
}

function duration(micros) { return micros < 1000 ? sprintf("%.0f µs", micros) : sprintf("%.1f ms", micros / 1000) }

BEGIN {
  FS = "\t"
  width = 640; left = 270; longest_bar = 295; top = 44; line = 17; gap = 11
  colour["hostmark"] = "#0969da"; colour["opa"] = "#d4760a"; colour["floor"] = "#8c959f"
}

NR > 1 && $3 + 0 > 0 {
  bars++
  group[bars] = $1; contender[bars] = $2; cpu[bars] = $3 + 0
  if (!($1 in most)) groups++
  if (cpu[bars] > most[$1]) most[$1] = cpu[bars]
}

END {
  if (!bars) { print FILENAME " has no CPU figures" >"/dev/stderr"; exit 1 }
  height = top + bars * line + groups * gap
  printf "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\"", width, height, width, height
  print " role=\"img\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#1f2328\">"
  print "<title>CPU per review, by case and contender</title>"
  printf "<rect width=\"%d\" height=\"%d\" rx=\"6\" fill=\"#f6f8fa\"/>\n", width, height
  text(16, 26, "CPU per review", " font-size=\"14\" font-weight=\"bold\"")
  text(width - 16, 26, "Shorter is better. Each case has its own scale.", " text-anchor=\"end\" fill=\"#59636e\"")

  y = top - gap
  for (i = 1; i <= bars; i++) {
    if (group[i] != group[i - 1]) { y += gap; text(16, y + 11, group[i], " font-weight=\"bold\"") }
    bar = 1 + longest_bar * cpu[i] / most[group[i]]
    text(left - 8, y + 11, contender[i] == "opa" ? "OPA" : contender[i], " text-anchor=\"end\"")
    printf "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"13\" fill=\"%s\"/>\n", left, y, bar, colour[contender[i]]
    text(left + bar + 6, y + 11, duration(cpu[i]))
    y += line
  }
  print "</svg>"
}
