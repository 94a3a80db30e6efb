{{- /* Mistakes that the schema cannot see, and that would otherwise show only as failing pods. */ -}}
{{- $tls := .Values.tls }}
{{- if ne (eq $tls.source "certManager") (not (empty $tls.issuerRef)) }}
{{- fail "tls.source: certManager and tls.issuerRef go together" }}
{{- end }}
{{- if ne (eq $tls.source "existingSecret") (not (empty $tls.existingSecret)) }}
{{- fail "tls.source: existingSecret and tls.existingSecret go together" }}
{{- end }}
{{- if regexMatch "://[^/]*:[^/]*@" .Values.store.url }}
{{- fail "store.url holds a password, which the edge could read: use store.passwordSecret" }}
{{- end }}
{{- if and .Values.store.passwordSecret (not .Values.store.url) }}
{{- fail "store.passwordSecret is for an external store: set store.url too" }}
{{- end }}
{{- if and .Values.ingress.enabled (not .Values.ingress.host) }}
{{- fail "ingress.enabled needs ingress.host" }}
{{- end }}
{{- with .Values.httpRoute }}
{{- if and .enabled (not (and .host .parentRefs)) }}
{{- fail "httpRoute.enabled needs httpRoute.host and httpRoute.parentRefs" }}
{{- end }}
{{- end }}
{{- range $name, $service := pick .Values "edge" "authz" "broker" }}
{{- if and $service.autoscaling.enabled (gt (int $service.replicas) (int $service.autoscaling.maxReplicas)) }}
{{- fail (printf "%s.replicas is above %s.autoscaling.maxReplicas" $name $name) }}
{{- end }}
{{- end }}

{{- $given := list }}
{{- range concat .Values.env .Values.broker.env }}
{{- $given = append $given .name }}
{{- end }}
{{- $mobilerunKeys := list }}
{{- range .Values.settings.tenants }}
{{- $mobilerunKeys = append $mobilerunKeys ((.).mobilerun).apiKeyEnv | compact }}
{{- end }}
{{- $needed := $mobilerunKeys }}
{{- range .Values.settings.workers }}
{{- $needed = append $needed .authorizationEnv | compact }}
{{- end }}
{{- range $needed }}
{{- if not (has . $given) }}
{{- fail (printf "settings names the variable %s: add it to broker.env" .) }}
{{- end }}
{{- end }}
{{- $real := or $mobilerunKeys (has "MOBILERUN_API_KEY" $given) (has "MOBILERUN_CLOUD_API_KEY" $given) }}
{{- if and .Values.sandbox.enabled $real }}
{{- fail "sandbox.enabled sends every tenant to the simulated Mobilerun: turn it off, or remove the real keys" }}
{{- end }}
