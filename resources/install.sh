#!/usr/bin/env bash
# Installs octviewer from this checkout into .venv, with the system libraries that Qt needs.
# Any arguments are additional packages for apt-get.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(<.python-version)

install_system_packages() {
    local packages=(
        python3 python3-venv fonts-dejavu-core fonts-inter fonts-wqy-microhei
        libdbus-1-3 libegl1 libfontconfig1 libgl1 libglib2.0-0 libwayland-cursor0 libwayland-egl1
        libx11-xcb1 libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0
        libxcb-render-util0 libxcb-shape0 libxcb-sync1 libxcb-xfixes0 libxcb-xkb1 libxkbcommon-x11-0
    )
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    [[ $EUID == 0 ]] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${packages[@]}" "$@"
}

# Succeeds if $1 is the required Python version and can create a virtual environment.
is_required_python() {
    "$1" -c "import ensurepip, sys; sys.exit(not sys.version.startswith('$version.'))" &>/dev/null
}

# Prints the path of the required Python. If none is installed, uv downloads it.
find_python() {
    local candidate uv=uv
    for candidate in "python$version" python3 python; do
        if is_required_python "$candidate"; then
            command -v "$candidate"
            return
        fi
    done
    if ! command -v uv >/dev/null; then
        # pyenv would read .python-version in this directory, and fail to find that version.
        (cd "$temporary_directory" && python3 -m venv . && bin/pip install --quiet uv) >&2 || return
        uv=$temporary_directory/bin/uv
    fi
    "$uv" python install --no-bin "$version" >&2 &&
        "$uv" python find --system --managed-python "$version"
}

temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT

if command -v apt-get >/dev/null; then
    install_system_packages "$@"
fi
if ! is_required_python .venv/bin/python; then
    if ! python=$(find_python); then
        echo "octviewer needs Python $version: install it from python.org or with" \
            "\`uv python install $version\`, then run this script again" >&2
        exit 1
    fi
    "$python" -m venv --clear .venv
fi
.venv/bin/python -m ensurepip >/dev/null
.venv/bin/python -m pip install --editable '.[dev]'
echo "Installed. Start it with .venv/bin/octviewer"
