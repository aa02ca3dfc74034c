# Runs buildah ("$@") in a new mount namespace. Whatever it is told, it writes to /run and /var/lib.
set -eu

resolver=$(readlink -m /etc/resolv.conf)
nameservers=$(cat "$resolver" 2>/dev/null || true)
for folder in "$TMPDIR" /run /var/lib; do
    mount -n -t tmpfs lab "$folder"
done
case $resolver in /run/*)
    mkdir -p "${resolver%/*}"
    echo "$nameservers" >"$resolver"
esac
exec "$@"
