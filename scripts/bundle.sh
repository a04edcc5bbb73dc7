# Functions that copy programs together with the shared libraries and licences that go with them.
# shellcheck shell=bash

# loader_of PROGRAM: prints the path of its dynamic loader.
loader_of() {
    readelf --program-headers "$1" | sed -n 's/.*interpreter: \(.*\)]/\1/p'
}

# credit BUNDLE FILE...: copies the licence of the Debian package of each file into the bundle, and
# records the package's source and version.
credit() {
    local licences=$1/share/licenses file owner
    mkdir -p "$licences"
    for file in "${@:2}"; do
        file=$(realpath "$file")
        # dpkg knows a file by one of its two paths in a system with a merged /usr.
        owner=$({ dpkg-query --search "$file" "${file#/usr}" 2>/dev/null || true; } |
            sed -n '/^diversion/d; s/: .*//p; q')
        [ -n "$owner" ] || die "no package owns $file, so its licence is unknown"
        cp "/usr/share/doc/${owner%:*}/copyright" "$licences/${owner%:*}"
        # shellcheck disable=SC2016 # The placeholders are dpkg's.
        dpkg-query --show --showformat '${Package} ${source:Package} ${source:Version}\n' "$owner"
    done >>"$licences/PACKAGES"
    sort -u -o "$licences/PACKAGES" "$licences/PACKAGES"
}

# bundle_libraries BUNDLE FILE...: copies every library that the files load into BUNDLE/lib.
bundle_libraries() {
    local listing libraries
    listing=$(ldd "${@:2}")
    [[ $listing != *"not found"* ]] || die "a library is missing: $listing"
    mapfile -t libraries < <(awk '/^\t/ { for (i = 1; i < NF; i++) if ($i ~ /^\//) print $i }' \
        <<<"$listing" | sort -u)
    install -D -t "$1/lib" "${libraries[@]}"
    credit "$1" "${libraries[@]}"
}
