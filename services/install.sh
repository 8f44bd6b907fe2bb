#!/usr/bin/env bash
# install.sh [llama] [jaeger] [postgres] [temporal] [chromium]: install these, or all, and start none.
here=$(dirname "$(readlink -f "$0")")
. "$here/common.sh"

install_chromium() {
  if command -v chromium >/dev/null || command -v chromium-browser >/dev/null; then return; fi
  command -v apt-get >/dev/null || die "install chromium with your package manager"
  local as=()
  ((EUID == 0)) || as=(sudo)
  "${as[@]}" apt-get update -qq
  "${as[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium
}

(($#)) || set -- llama jaeger postgres temporal chromium
for service; do
  case $service in
    llama | jaeger | postgres | temporal) SERVICES_INSTALL_ONLY=1 "$here/$service.sh" ;;
    chromium) install_chromium ;;
    *) die "unknown service '$service': choose from llama jaeger postgres temporal chromium" ;;
  esac
done
