package judge

import (
	"testing"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
)

// The errors are those of real kubelets.
func TestBlame(t *testing.T) {
	const config = `apiVersion: kubelet.config.k8s.io/v1beta1
containerLogMaxSize: 10MB
tlsCipherSuites: [ECDHE-RSA-AES128-GCM-SHA256]
authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
reservedSystemCPUs: "0-3"
kubeReserved: {memory: 1Gi}
`
	l := launch.Launch{
		Configs: []launch.Config{launch.ParseConfig("config", []byte(config), false)},
		Args:    []launch.Arg{{Text: "--image-credential-provider-config=/etc/cred.yaml", Source: finding.Source{File: "env", Line: 2}}},
	}
	for said, want := range map[string]string{
		`failed to parse container log max size "10MB": quantities must match`:                      "start config:2",
		`Cipher suite ECDHE-RSA-AES128-GCM-SHA256 not supported or doesn't exist`:                   "start config:3",
		`unable to load client CA file /etc/kubernetes/pki/ca.crt: no such file or directory`:       "start config:4",
		`reserved-cpus: 0-3 is not a subset of online-cpus: 0-1`:                                    "reserved config:5",
		`error decoding config /etc/cred.yaml: strict decoding error`:                               "start env:2",
		`failed to initialize client certificate manager: could not convert data from "/pki/a.pem"`: "certificate /pki/a.pem",
		`cgroup ["case" "inner"] has some missing controllers: cpu, cpuset, memory, pids`:           "cgroup ",
	} {
		if got := string(Subject(said)) + " " + Blame(said, l).String(); got != want {
			t.Errorf("%s: %q, want %q", said, got, want)
		}
	}
}

func TestCheckpoint(t *testing.T) {
	checkpoints := map[string][]byte{"/k/cpu_manager_state": nil, "/k/dra_manager_state": nil}
	for said, want := range map[string]string{
		"failed to get checkpoint dra_manager_state: checkpoint is corrupted": "/k/dra_manager_state",
		`delete the CPU manager checkpoint file "/k/cpu_manager_state"`:       "/k/cpu_manager_state",
		"failed to start the cpu manager":                                     "",
	} {
		if got, _ := Checkpoint(said, checkpoints); got != want {
			t.Errorf("%s: %q", said, got)
		}
	}
}
