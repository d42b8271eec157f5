#!/bin/sh
# Creates the namespace and nightcrew's search attributes. It is safe to repeat.
set -eu
namespace=${TEMPORAL_NAMESPACE:-default}

# A new server, and then a new namespace, take some seconds to be known everywhere.
patiently() {
    for _ in $(seq 30); do
        "$@" && return
        sleep 2
    done
    return 1
}

patiently temporal operator cluster health
temporal operator namespace describe --namespace "$namespace" >/dev/null 2>&1 ||
    temporal operator namespace create --namespace "$namespace" --retention 720h
patiently temporal operator search-attribute create --namespace "$namespace" \
    --name NightcrewRepository --type Keyword \
    --name NightcrewStatus --type Keyword \
    --name NightcrewNeedsPerson --type Bool
