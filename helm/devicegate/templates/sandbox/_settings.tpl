{{- define "devicegate.sandboxSettings" -}}
{{- $host := include "devicegate.nameOf" (list . "sandbox") -}}
mobilerun:
  baseUrl: http://{{ $host }}:{{ include "devicegate.port" "mobilerun" }}/v1
tenants:
  sandbox:
    pools: [sandbox]
    appSources: [/sandbox/apps/]
    mobilerun: {apiKeyEnv: DEVICEGATE_SANDBOX_KEY, profile: full}
workers:
  - name: sandbox
    kind: appium
    url: http://{{ $host }}:{{ include "devicegate.port" "phones" }}
    pool: sandbox
    devices:
      - {name: sim-pixel-8, platform: android, version: "15", capabilities: {"appium:udid": sim-android-1}}
      - {name: sim-galaxy-s24, platform: android, version: "14", capabilities: {"appium:udid": sim-android-2}}
      - {name: sim-iphone-16, platform: ios, version: "18.2", capabilities: {"appium:udid": sim-ios-1}}
      - {name: sim-iphone-15, platform: ios, version: "17.5", capabilities: {"appium:udid": sim-ios-2}}
{{- end -}}
