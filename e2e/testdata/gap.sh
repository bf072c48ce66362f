#!/bin/bash
# Runs a command, and prints for how many milliseconds the kubelet's healthz port was closed. It measures until the command
# has ended and the port is open. The loop starts no process, because under emulation that would slow down the kubelet.
exec 9<> <(:)
bash -c "$1" >/dev/null 2>&1 &
closed=0 last=${EPOCHREALTIME/./}
while :; do
  read -r -t 0.05 -u 9
  now=${EPOCHREALTIME/./}
  if ! { : <>/dev/tcp/127.0.0.1/10248; } 2>/dev/null; then
    closed=$((closed + now - last))
  elif ! kill -0 $! 2>/dev/null; then
    break
  fi
  last=$now
done
echo $((closed / 1000))
