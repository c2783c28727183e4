# The parts of a reply that contenders must agree on. The random end of a generated name is masked.
.response
| (.patch // "W10=" | @base64d | fromjson) as $patch
| ($patch | map(select(.path == "/metadata/name").value)[0]) as $generated
| {uid, allowed, code: .status.code, patchType, patch: ($patch | sort_by(.path))}
| if $generated then (.patch | .. | strings) |= (split($generated) | join($generated[:-5] + "?????")) else . end
