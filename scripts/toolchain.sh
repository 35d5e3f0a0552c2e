# Finds or installs LLVM 22 and the rest, for ./dev. After set_up_toolchain, its
# programs are on PATH, and toolchain_flags, c_compiler, python and lit are set.

# For the family that this machine is not of.
case $(uname -m) in
  aarch64) cross_compiler="gcc-x86-64-linux-gnu libc6-dev-amd64-cross" ;;
  *) cross_compiler="gcc-aarch64-linux-gnu libc6-dev-arm64-cross" ;;
esac

declare -A debian_packages=(
  [build]="ccache clang-22 cmake gcc libboost-context-dev liblld-22-dev libmlir-22-dev
           libopenblas-serial-dev libpcre2-dev libpolly-22-dev libvulkan-dev libzstd-dev lld-22
           llvm-22-dev llvm-22-tools mlir-22-tools ninja-build nlohmann-json3-dev python3
           zlib1g-dev"
  [test]="$cross_compiler chromium libclang-rt-22-dev python3-numpy python3-venv qemu-user
          spirv-cross time"
  [windows]="gcc-mingw-w64-x86-64-win32 wine wine64"
  [lint]="clang-format-22 clang-tidy-22 git python3-venv"
)

# Debian 12's lavapipe has no cooperative matrices, and ends long loops early.
vulkan_packages=(libvulkan-loader mesa-lavapipe=26 spirv-tools vulkan-validation-layers)

as_root() { if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi; }

# Succeeds if the packages are there, or could be installed.
install_debian() {
  local package missing=()
  command -v dpkg-query >/dev/null || return 1
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  [[ $EUID -eq 0 ]] || sudo -n true 2>/dev/null || return 1
  as_root apt-get update -qq >&2 || return 1
  apt-get install --simulate "${missing[@]}" >/dev/null 2>&1 || return 1
  say "installing from Debian: ${missing[*]}"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
    --no-install-recommends "${missing[@]}" >&2 || die "apt-get failed"
}

# install_conda PREFIX PACKAGE...
install_conda() {
  local prefix=$1 package missing=() conda action=install
  shift
  for package in "$@"; do
    compgen -G "$prefix/conda-meta/${package%%=*}-[0-9]*.json" >/dev/null ||
      missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  conda=$(command -v micromamba || command -v conda) ||
    die "put micromamba or conda on PATH, to install ${missing[*]}"
  [[ -d $prefix/conda-meta ]] || action=create
  say "installing from conda-forge into $prefix: ${missing[*]}"
  "$conda" "$action" --yes --quiet --prefix "$prefix" --override-channels \
    --channel conda-forge "$@" >&2 ||
    die "conda-forge could not supply these; run the same command without --quiet to see why:" \
      "$conda $action --prefix $prefix --channel conda-forge $*"
}

# set_up_toolchain GROUP...
set_up_toolchain() {
  local group packages=() llvm=/usr/lib/llvm-22
  for group in "$@"; do
    # shellcheck disable=SC2206 # The lists are split on purpose.
    packages+=(${debian_packages[$group]})
  done
  install_debian "${packages[@]}" ||
    die "this needs Debian 12 or later, and root or passwordless sudo, to install:" \
      "${packages[*]}"$'\n'"note: docs/building.md has the steps for plain CMake"
  python=/usr/bin/python3
  export PATH=$llvm/bin:$PATH
  lit=$llvm/bin/lit
  c_compiler=$(command -v cc)
  toolchain_flags=(-DMLIR_DIR="$llvm/lib/cmake/mlir" -DPython3_EXECUTABLE="$python"
    -DCMAKE_C_COMPILER="$llvm/bin/clang" -DCMAKE_CXX_COMPILER="$llvm/bin/clang++"
    -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DQFUSE_WERROR="${CI:-OFF}")
}

# Without conda-forge the tests of Vulkan are skipped, which CI must not allow.
set_up_vulkan() {
  if command -v micromamba >/dev/null || command -v conda >/dev/null; then
    install_conda "$build/vulkan" "${vulkan_packages[@]}"
  elif [[ ${CI:-} == true && ! -d $build/vulkan ]]; then
    die "the tests of Vulkan need micromamba or conda on PATH"
  fi
}

# ensure_venv DIR REQUIREMENTS
ensure_venv() {
  cmp -s "$2" "$1/requirements.txt" && return
  say "installing from PyPI into $1: $(grep -v '^#' "$2" | xargs)"
  [[ -x $1/bin/python ]] || "$python" -m venv "$1"
  "$1/bin/python" -m pip install --quiet -r "$2"
  cp "$2" "$1/requirements.txt"
}
