# Finds or installs LLVM 22 and the rest, for ./dev. After set_up_toolchain, its
# programs are on PATH, and toolchain_flags, c_compiler, python and lit are set.

# For the family that this machine is not of.
case $(uname -m) in
  aarch64) cross_compiler="gcc-x86-64-linux-gnu libc6-dev-amd64-cross" ;;
  *) cross_compiler="gcc-aarch64-linux-gnu libc6-dev-arm64-cross" ;;
esac

declare -A debian_packages=(
  [build]="ccache clang-22 cmake gcc libboost-context-dev liblld-22-dev libmlir-22-dev
           libopenblas-serial-dev libpcre2-dev libvulkan-dev libzstd-dev lld-22 llvm-22-dev
           llvm-22-tools mlir-22-tools ninja-build nlohmann-json3-dev python3 zlib1g-dev"
  [test]="$cross_compiler chromium libclang-rt-22-dev python3-numpy python3-venv qemu-user
          spirv-cross time"
  [windows]="gcc-mingw-w64-x86-64-win32 wine wine64"
  [lint]="clang-format-22 clang-tidy-22 git python3-venv"
)
# The first group has all that configuring looks for.
declare -A conda_packages=(
  [build]="ccache clang=22.1 cmake gxx libboost-devel libvulkan-headers lit lld=22.1
           llvmdev=22.1 mlir=22.1 ninja nlohmann_json numpy openblas pcre2 python zlib zstd"
  [test]="time"
  [windows]=""
  [lint]="clang-format=22.1 clang-tools=22.1"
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
    die "qfuse needs LLVM and MLIR 22: run as root on Debian 12 or later, or put" \
      "micromamba or conda on PATH"
  [[ -d $prefix/conda-meta ]] || action=create
  say "installing from conda-forge into $prefix: ${missing[*]}"
  "$conda" "$action" --yes --quiet --prefix "$prefix" --override-channels \
    --channel conda-forge "$@" >&2 ||
    die "conda-forge could not supply these; run the same command without --quiet to see why:" \
      "$conda $action --prefix $prefix --channel conda-forge $*"
}

# set_up_toolchain GROUP...
set_up_toolchain() {
  local group debian=() conda=() choice=${QFUSE_TOOLCHAIN:-} llvm compilers
  for group in "$@"; do
    # shellcheck disable=SC2206 # The lists are split on purpose.
    debian+=(${debian_packages[$group]}) conda+=(${conda_packages[$group]})
  done
  [[ -n $choice || ! -d $build/conda ]] || choice=conda

  if [[ $choice != conda ]] && install_debian "${debian[@]}"; then
    llvm=/usr/lib/llvm-22 python=/usr/bin/python3 compilers=(clang clang++)
    toolchain_flags=()
  elif [[ $choice == debian ]]; then
    die "cannot install Debian's packages: ${debian[*]}"
  else
    install_conda "$build/conda" "${conda[@]}"
    llvm=$build/conda python=$build/conda/bin/python compilers=(gcc g++)
    toolchain_flags=(-DCMAKE_PREFIX_PATH="$llvm" -DCMAKE_BUILD_RPATH="$llvm/lib")
  fi
  export PATH=$llvm/bin:$PATH
  lit=$llvm/bin/lit
  c_compiler=$(command -v cc)
  toolchain_flags+=(-DMLIR_DIR="$llvm/lib/cmake/mlir" -DPython3_EXECUTABLE="$python"
    -DCMAKE_C_COMPILER="$llvm/bin/${compilers[0]}"
    -DCMAKE_CXX_COMPILER="$llvm/bin/${compilers[1]}"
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
