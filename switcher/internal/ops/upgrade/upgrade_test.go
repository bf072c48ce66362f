package upgrade_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/change/engine"
	"kubelet-switch/switcher/internal/ops/upgrade"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

type machine = testnode.Machine

// standInKubeadm answers as kubeadm does, and writes /cluster.yaml as the kubelet's configuration. With /real.yaml, the real
// run differs from the dry run. With /fail, it fails after the write. /dry-run is more output for the dry run, and /also
// a script for the real one. e2e has the real kubeadm.
const standInKubeadm = `#!/bin/sh
cd ROOT
case $* in
version*) cat kubeadm-version 2>/dev/null || echo v1.34.0 ;;
init*) exit 1 ;;
config*) printf 'kind: InitConfiguration\n---\nclusterDomain: cluster.local\nsyncFrequency: 0s\n' ;;
*--dry-run)
  echo '[dryrun] Would write file "/var/lib/kubelet/config.yaml" with content:'; cat cluster.yaml; echo '[upgrade] done'
  cat dry-run 2>/dev/null
  echo '[dryrun] Would remove unwanted kubelet flags [gone-flag] from kubeadm-flags.env' ;;
*)
  echo "$* with $PATH $SYSTEMD_OFFLINE" >>calls
  [ ! -e also ] || . ./also
  mkdir -p etc/kubernetes/tmp/kubeadm-kubelet-config1
  cp real.yaml var/lib/kubelet/config.yaml 2>/dev/null || cp cluster.yaml var/lib/kubelet/config.yaml
  echo '[upgrade/kubelet-config] written'
  if [ -e fail ]; then echo 'W0101 a warning' >&2; echo 'error: error execution phase preflight: [ERROR Port-10250]: the stand-in fails' >&2; exit 1; fi ;;
esac
`

const kept = paths.KubeletDropIns + "/00-kubelet-switch.conf"

func clusterAt(m *machine, version string) {
	m.API.Version = version
	m.API.ConfigMaps["kubeadm-config"] = `{"data": {"ClusterConfiguration": "kubernetesVersion: ` + version + `"}}`
}

// onWorker runs a test on a worker at 1.33, in a cluster at 1.34.
func onWorker(t *testing.T, name string, test func(*machine)) {
	t.Run(name, func(t *testing.T) {
		testnode.Run(t, func(m *machine) {
			m.API.ConfigMaps = map[string]string{}
			clusterAt(m, "v1.34.0")
			m.Write("/usr/bin/kubeadm", strings.Replace(standInKubeadm, "ROOT", "'"+m.Roots.Data+"'", 1))
			m.Write("/cluster.yaml", testnode.Config+"syncFrequency: 0s\n")
			test(m)
		})
	})
}

func edit(m *machine, settings string) {
	m.Write(paths.KubeletConfig, testnode.Config+settings)
	m.RestartByHand()
	m.Wait(60)
}

func job(version string, o engine.Options) engine.Job {
	return engine.NewJob(o, plan.Goal{Version: version}, state.UpgradeTrigger)
}

func run(m *machine, version string, o engine.Options, want state.Outcome) engine.Result {
	m.T.Helper()
	r, err := upgrade.Run(m.T.Context(), m.Engine(), job(version, o))
	if err != nil || r.Outcome != want {
		m.T.Fatalf("upgrade %s: %v, %+v; want %s", version, err, r, want)
	}
	return r
}

func calls(m *machine) int { return strings.Count(m.Read("/calls"), "\n") }

func TestWorker(t *testing.T) {
	onWorker(t, "both steps, and then nothing", func(m *machine) {
		r := run(m, "latest", engine.Options{}, state.Switched)
		m.Says(fmt.Sprint(r.Kubeadm.Role, r.Kubeadm.State)+m.Read("/calls"), "workerdone", "upgrade node with /usr/bin:")
		m.Equal(m.History(), "kubeadm 1.34 upgraded, upgrade 1.34 switched")
		m.Equal(fmt.Sprint(run(m, "1.34", engine.Options{}, state.Unchanged).Kubeadm.State, calls(m)), "done-before1")
	})
	onWorker(t, "the dry run changes nothing", func(m *machine) {
		edit(m, "maxPods: 50\n")
		_, v, err := upgrade.Check(m.T.Context(), m.Engine(), job("1.34", engine.Options{KeepSettings: true}))
		m.Says(fmt.Sprint(err, v.OK, calls(m))+m.Read(kept)+testnode.JSON(m, v.Kubeadm), "<nil> true 0"+testtree.Absent, `"setting":"maxPods","from":"50","to":null`, `"kept":true`)
	})
	onWorker(t, "the target is running already, on the old files", func(m *machine) {
		m.Use(m.T.Context(), "1.34", engine.Options{}, state.Switched)
		m.Write("/cluster.yaml", testnode.Config+"maxPods: 80\n")
		run(m, "1.34", engine.Options{}, state.Switched)
	})
	onWorker(t, "a fault in the files that kubeadm would write", func(m *machine) {
		m.Write("/cluster.yaml", testnode.Config+"kubeReserved: {cpu: lots}\n")
		m.Says(run(m, "1.34", engine.Options{}, state.Refused).Reason+fmt.Sprint(calls(m)), "reserved", "0")
	})
	onWorker(t, "a flag that kubeadm removes is no fault", func(m *machine) {
		withKubeadmFlags(m, "--gone-flag=x")
		m.Kubelets["1.34"] = testnode.Kubelet{Lacks: "--gone-flag"}
		_, v, err := upgrade.Check(m.T.Context(), m.Engine(), job("1.34", engine.Options{}))
		m.Says(fmt.Sprint(err, v.OK)+testnode.JSON(m, v.Kubeadm), "<nil> true", `"setting":"--gone-flag"`)
	})
}

func TestRefusedRoutes(t *testing.T) {
	for name, c := range map[string]struct {
		controlPlane          bool
		cluster, target, says string
	}{
		"a worker before its cluster":       {false, "v1.33.0", "1.34", "kubelet-switch upgrade 1.34.0 --apply"},
		"two minors":                        {true, "v1.33.0", "1.35", "1. on each control-plane node in turn: kubelet-switch upgrade 1.34 --apply --kubeadm-only --add\n2. on each control-plane node in turn: kubelet-switch upgrade 1.35.0 --apply --kubeadm-only --add\n3. on each node in turn: kubelet-switch upgrade 1.35.0 --drain"},
		"past the skew":                     {true, "v1.33.0", "1.37", "4. on each node in turn: kubelet-switch upgrade 1.36 --drain --add\n5. on each control-plane node"},
		"an apply that was not allowed":     {true, "v1.33.0", "1.34", "can't be undone"},
		"an older version than the cluster": {false, "v1.34.0", "1.33", "kubelet-switch use 1.33"},
		"no kubeadm of that minor":          {false, "v1.35.0", "1.35", "no kubeadm v1.35.0"},
		"no version in the ConfigMap":       {false, "", "1.34", "no kubernetesVersion"},
	} {
		onWorker(t, name, func(m *machine) {
			clusterAt(m, c.cluster)
			if c.controlPlane {
				m.Write(paths.Manifests+"/kube-apiserver.yaml", "")
			}
			m.Says(testnode.Findings(run(m, c.target, engine.Options{Force: true}, state.Refused).Findings), "error[kubeadm]", c.says)
			m.Equal(fmt.Sprint(calls(m), m.Started), "0 []")
		})
	}
}

func TestLocalSettings(t *testing.T) {
	edited := `{"metadata": {"managedFields": [{"manager": "kubectl-edit", "time": "2999-01-01T00:00:00Z"}]}}`
	for name, c := range map[string]struct{ node, cluster, configMap, extraArgs, dropped string }{
		"only on the node":                  {node: "maxPods: 50", dropped: "maxPods"},
		"in a map":                          {node: "evictionHard: {memory.available: 1Mi}", dropped: "evictionHard.memory.available"},
		"over kubeadm's empty value":        {node: "syncFrequency: 30s", cluster: "syncFrequency: 0s", configMap: edited, dropped: "syncFrequency"},
		"over kubeadm's default":            {node: "clusterDomain: x", cluster: "clusterDomain: cluster.local", configMap: edited, dropped: "clusterDomain"},
		"over the cluster's value":          {node: "maxPods: 50", cluster: "maxPods: 80", dropped: "maxPods"},
		"the cluster has changed its value": {node: "maxPods: 50", cluster: "maxPods: 80", configMap: edited},
		"the cluster adds one":              {cluster: "maxPods: 80"},
		"the cluster replaces a default":    {node: "clusterDomain: cluster.local", cluster: "clusterDomain: x"},
		"the same duration":                 {node: "syncFrequency: 1m", cluster: "syncFrequency: 1m0s"},
		"a flag overrides it":               {node: "maxPods: 50", extraArgs: "--max-pods=60"},
	} {
		onWorker(t, name, func(m *machine) {
			m.Write(paths.KubeadmFlags, "")
			testtree.Must(m.T, os.Chtimes(m.Roots.Data+paths.KubeadmFlags, time.Time{}, time.Unix(1, 0)))
			m.Write(testtree.Sysconfig, "KUBELET_VER=1.33\nKUBELET_EXTRA_ARGS="+c.extraArgs+"\n")
			m.Write("/cluster.yaml", testnode.Config+c.cluster+"\n")
			m.API.ConfigMaps["kubelet-config"] = c.configMap
			edit(m, c.node+"\n")
			if c.dropped == "" {
				run(m, "1.34", engine.Options{}, state.Switched)
				return
			}
			m.Says(run(m, "1.34", engine.Options{}, state.Refused).Reason, "dropped-setting: "+c.dropped, "config.yaml:3")
			before := m.Engine().Observer.Launch().Get("", c.dropped).Value
			run(m, "1.34", engine.Options{KeepSettings: true}, state.Switched)
			now := m.Engine().Observer.Launch().Get("", c.dropped)
			m.Equal(now.Value+now.Source.File, before+kept)
		})
	}
	onWorker(t, "a file that only kubeadm has written has none", func(m *machine) {
		m.Write(paths.KubeadmFlags, "")
		m.Write(paths.KubeletConfig, testnode.Config+"maxPods: 50\n")
		for _, file := range []string{paths.KubeadmFlags, paths.KubeletConfig} {
			testtree.Must(m.T, os.Chtimes(m.Roots.Data+file, time.Time{}, time.Unix(1, 0)))
		}
		m.Says(testnode.JSON(m, run(m, "1.34", engine.Options{}, state.Switched).Kubeadm), `"setting":"maxPods"`, `"local":false`)
	})
	onWorker(t, "the next upgrade adds to those that were kept", func(m *machine) {
		m.Write("/cluster.yaml", testnode.Config+"podPidsLimit: 100\n")
		edit(m, "maxPods: 50\n")
		run(m, "1.34", engine.Options{KeepSettings: true}, state.Switched)
		m.Write("/cluster.yaml", testnode.Config)
		edit(m, "podPidsLimit: 100\ncpuCFSQuota: false\n")
		run(m, "1.34", engine.Options{KeepSettings: true}, state.Switched)
		m.Says(m.Read(kept), "maxPods: 50", "cpuCFSQuota: false", "!podPidsLimit")
		m.Equal(m.Read(testtree.Sysconfig), "KUBELET_VER=1.34\nKUBELET_EXTRA_ARGS=--config-dir="+paths.KubeletDropIns+"\n")
	})
	onWorker(t, "the loss can be accepted", func(m *machine) {
		edit(m, "maxPods: 50\n")
		run(m, "1.34", engine.Options{Ignore: []string{"dropped-setting"}}, state.Switched)
		m.Says(m.Read(paths.State+"/history.jsonl"), `"ignored":["dropped-setting"]`)
	})
	onWorker(t, "the real run drops what the dry run kept", func(m *machine) {
		edit(m, "maxPods: 50\n")
		m.Write("/cluster.yaml", m.Read(paths.KubeletConfig))
		m.Write("/real.yaml", testnode.Config)
		m.Says(run(m, "1.34", engine.Options{}, state.RolledBack).Reason+m.Read(paths.KubeletConfig), "maxPods is set to 50", "maxPods: 50")
	})
}

func TestKubeadmFails(t *testing.T) {
	onWorker(t, "after it has written", func(m *machine) {
		edit(m, "maxPods: 50\n")
		m.Write("/fail", "")
		m.Says(run(m, "1.34", engine.Options{KeepSettings: true}, state.RolledBack).Reason, "the stand-in fails", "!a warning", "/etc/kubernetes/tmp/kubeadm-kubelet-config1")
		m.Says(fmt.Sprint(m.API.Events), "kubeadm failed in its phase preflight, at the check Port", "!stand-in")
		m.Equal(m.Read(paths.KubeletConfig)+m.Read(testtree.Sysconfig)+m.Read(kept), testnode.Config+"maxPods: 50\nKUBELET_VER=1.33\n"+testtree.Absent)
		m.Equal(fmt.Sprint(m.Started, m.History()), "[]kubeadm 1.34 rolled-back")
	})
	onWorker(t, "no kubelet can start on what it wrote", func(m *machine) {
		m.Write("/real.yaml", testnode.Config+"kubeReserved: {cpu: lots}\n")
		r := run(m, "1.34", engine.Options{}, state.Refused)
		m.Says(fmt.Sprint(r.Changed)+testnode.Findings(r.Findings), "true", "previous files were restored")
		m.Equal(m.Read(paths.KubeletConfig), testnode.Config)
	})
}

func TestEditDuringTheChecksIsNotOverwritten(t *testing.T) {
	onWorker(t, "", func(m *machine) {
		m.At("asking kubeadm", func() { edit(m, "maxPods: 50\n") })
		m.Says(run(m, "1.34", engine.Options{}, state.Refused).Reason, "edited during the checks")
		m.Equal(m.Read(paths.KubeletConfig), testnode.Config+"maxPods: 50\n")
	})
}

func TestInterruptedUpgrade(t *testing.T) {
	for step, runs := range map[string]int{"asking kubeadm": 1, "running /usr/bin/kubeadm": 1, "kubeadm: [upgrade/kubelet-config]": 2, "restarting with": 1, "runs; waiting": 1} {
		onWorker(t, step, func(m *machine) {
			edit(m, "maxPods: 50\n")
			o := engine.Options{KeepSettings: true}
			m.At(step, testnode.Kill)
			m.Equal(fmt.Sprint(testnode.Killed(func() { run(m, "1.34", o, state.Switched) })), "true")
			if runs == 2 { // a power cut can leave a file that was not synced empty
				m.Wait(5)
				m.Write(paths.KubeletConfig, "")
			}
			r, err := upgrade.Run(m.T.Context(), m.Engine(), job("1.34", o))
			m.On("1.34")
			m.Equal(fmt.Sprint(err, r.OK, calls(m), m.Engine().Observer.Launch().Get("", "maxPods").Value), fmt.Sprint("<nil> true ", runs, "50"))
		})
	}
}

func TestASecondRunRestoresTheFilesFromBeforeTheFirst(t *testing.T) {
	for edit, want := range map[string]string{"": testnode.Config, "syncFrequency: 1m\n": testnode.Config + "syncFrequency: 1m\n"} {
		onWorker(t, "edited in between: "+edit, func(m *machine) {
			m.Write("/cluster.yaml", testnode.Config+"maxPods: 80\n")
			m.At("kubeadm: [upgrade/kubelet-config]", testnode.Kill)
			testnode.Killed(func() { run(m, "1.34", engine.Options{}, state.Switched) })
			if edit != "" {
				m.Write(paths.KubeletConfig, want)
			}
			m.Write("/fail", "")
			run(m, "1.34", engine.Options{Force: true}, state.RolledBack)
			m.Equal(m.Read(paths.KubeletConfig), want)
		})
	}
}

func TestAFailedStepIsNotRepeatedUnattended(t *testing.T) {
	onWorker(t, "until its input changes, or someone insists", func(m *machine) {
		unattended := engine.Options{Unattended: true}
		m.Write("/fail", "")
		run(m, "1.34", unattended, state.RolledBack)
		m.Says(run(m, "1.34", unattended, state.Refused).Reason+fmt.Sprint(" ", calls(m)), "failed-before: ", "the stand-in fails", " 1")
		m.Says(testnode.Findings(run(m, "1.34", engine.Options{}, state.RolledBack).Findings), "warning[failed-before]")
		m.Write("/cluster.yaml", testnode.Config+"maxPods: 80\n")
		m.Remove("/fail")
		run(m, "1.34", unattended, state.Switched)
	})
}

func TestKubeadmChangesTheKubeconfig(t *testing.T) {
	onWorker(t, "it is restored after a failure, and applied by a restart", func(m *machine) {
		before := m.Read(paths.Kubeconfig)
		m.Use(m.T.Context(), "1.34", engine.Options{}, state.Switched)
		m.Write("/cluster.yaml", testnode.Config)
		m.Write("/dry-run", `[dryrun] Would change the Server URL from "http://api.invalid" to "http://own.invalid" in kubelet.conf and try to restart kubelet`+"\n")
		m.Write("/also", "sed -i s/api.invalid/own.invalid/ ."+paths.Kubeconfig)
		m.Write("/fail", "")
		run(m, "1.34", engine.Options{}, state.RolledBack)
		m.Equal(m.Read(paths.Kubeconfig), before)
		m.Remove("/fail")
		m.Says(testnode.JSON(m, run(m, "1.34", engine.Options{}, state.Switched).Kubeadm)+m.Read("/calls"), `"to":"http://own.invalid"`, "/opt/bin 1\n")
	})
}

func TestHintForAMissingKubeadm(t *testing.T) {
	onWorker(t, "openSUSE can't have a second one", func(m *machine) {
		m.Remove("/usr/bin/kubeadm")
		m.Says(testnode.Findings(run(m, "1.34", engine.Options{}, state.Refused).Findings), "add --add", "!package")
	})
}

// withKubeadmFlags gives the kubelet the arguments in kubeadm-flags.env.
func withKubeadmFlags(m *machine, flags string) {
	unit := paths.VendorUnits + "/kubelet.service"
	m.Write(unit, strings.TrimSpace(m.Read(unit))+" $KUBELET_KUBEADM_ARGS\nEnvironmentFile="+paths.KubeadmFlags+"\n")
	m.Write(paths.KubeadmFlags, `KUBELET_KUBEADM_ARGS="`+flags+`"`)
}

func TestCheckBeforeTheControlPlaneMoves(t *testing.T) {
	check := func(m *machine, target string) string {
		e := m.Engine()
		e.Servers, _ = version.Given([]string{target})
		_, p, err := upgrade.Check(m.T.Context(), e, job(target, engine.Options{}))
		return fmt.Sprint(err, p.OK, p.Target, p.Via, calls(m)) + testnode.Findings(p.Findings)
	}
	onWorker(t, "a worker's local setting", func(m *machine) {
		clusterAt(m, "v1.33.0")
		m.Says(check(m, "1.34"), "<nil> true 1.34 [] 0")
		edit(m, "maxPods: 50\n")
		m.Says(check(m, "1.34"), "<nil> false", "error[dropped-setting]")
	})
	onWorker(t, "the next kubeadm, and the last kubelet", func(m *machine) {
		clusterAt(m, "v1.33.0")
		withKubeadmFlags(m, "--pod-infra-container-image=pause --max-pods=9")
		m.Kubelets["1.35"] = testnode.Kubelet{Lacks: "--pod-infra-container-image"}
		m.Says(check(m, "1.35"), "<nil> true 1.35 [1.34.0] 0")
		m.Kubelets["1.35"] = testnode.Kubelet{Lacks: "--max-pods"}
		m.Says(check(m, "1.35"), "<nil> false", "error[flag]")
	})
}

func TestANodeThatSkipsVersionsGetsTheirEdits(t *testing.T) {
	for _, fails := range []bool{false, true} {
		onWorker(t, fmt.Sprint("kubeadm fails: ", fails), func(m *machine) {
			clusterAt(m, "v1.36.0")
			m.Write("/kubeadm-version", "v1.36.0")
			m.Write("/usr/bin/kubelet1.36", strings.ReplaceAll(m.Read("/usr/bin/kubelet1.34"), "1.34", "1.36"))
			withKubeadmFlags(m, "--pod-infra-container-image=pause --max-pods=9")
			m.Kubelets["1.36"] = testnode.Kubelet{Lacks: "--pod-infra-container-image"}
			outcome, flags := state.Switched, `"--max-pods=9"`
			if fails {
				m.Write("/fail", "")
				outcome, flags = state.RolledBack, "pause"
			}
			run(m, "1.36", engine.Options{}, outcome)
			m.Says(m.Read(paths.KubeadmFlags), flags)
			m.Equal(m.API.Annotations["kubelet-switch/unfinished"], map[bool]string{true: "v1.36.0"}[fails])
		})
	}
}

func TestARepeatedRequestGetsTheFirstResult(t *testing.T) {
	onWorker(t, "of kubeadm's step", func(m *machine) {
		m.Write("/fail", "")
		o := engine.Options{ID: "once"}
		_, found, _ := m.Engine().Attach(m.T.Context(), job("1.34", o))
		run(m, "1.34", o, state.RolledBack)
		r, foundNow, err := m.Engine().Attach(m.T.Context(), job("1.34", o))
		m.Says(fmt.Sprint(found, foundNow, err, calls(m), r.Outcome, r.Reason), "false true <nil> 1rolled-back", "the stand-in fails")
	})
}
