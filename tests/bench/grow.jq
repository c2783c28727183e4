# Grows create-100kb.json to 1 MiB in the same shape: more settings, each with its managed field.
.request.object.spec.env as $env
| ($env | length) as $had
| $env.SETTING_0000 as $value
| ({SETTING_00000: $value, "f:SETTING_00000": {}} | tojson | length - 1) as $bytes_each
| [range($had; $had + (1048576 - (tojson | length)) / $bytes_each) | "SETTING_" + ("0000\(.)" | .[-5:])] as $names
| .request.object.spec.env += ($names | map({key: ., value: $value}) | from_entries)
| .request.object.metadata.managedFields[0].fieldsV1["f:spec"]["f:env"] +=
    ($names | map({key: "f:\(.)", value: {}}) | from_entries)
