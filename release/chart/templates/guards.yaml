{{- /*
Slips that would change what the nodes enforce, and yet roll out without a fault. Where the chart is
only rendered, `lookup` finds nothing. The agent then stops the first, and handler-lock.yaml the second.
*/}}
{{- $name := include "ociwrap.name" . }}
{{- $namespace := include "ociwrap.namespace" . }}

{{- $earlier := dig "data" "policy.toml" "" (lookup "v1" "ConfigMap" $namespace $name) }}
{{- if and (not .Values.policy) $earlier (ne $earlier (include "ociwrap.builtIn" .)) }}
{{- fail "no policy is given, so the built-in default would replace yours; add --set-file policy=FILE, or --reuse-values" }}
{{- end }}

{{- range (lookup "apps/v1" "DaemonSet" $namespace "").items }}
{{- $owner := list (dig "annotations" "meta.helm.sh/release-namespace" "" .metadata) (dig "annotations" "meta.helm.sh/release-name" "" .metadata) }}
{{- $isAgent := hasPrefix "ociwrap" .metadata.name }}
{{- if and $isAgent (ne .metadata.name $name) (deepEqual $owner (list $.Release.Namespace $.Release.Name)) }}
{{- fail (printf "another handler would leave that of the DaemonSet %s on the nodes, with no agent; uninstall first" .metadata.name) }}
{{- end }}
{{- end }}

{{- range $file, $text := include "ociwrap.files" . | fromJson }}
{{- if contains "\uFFFD" $text }}
{{- fail (printf "%s is not valid UTF-8; save it as UTF-8" $file) }}
{{- end }}
{{- end }}
