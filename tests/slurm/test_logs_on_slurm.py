"""`gpustats logs` finds the file that a real Slurm wrote, whatever its pattern."""

from tests.support.product import installed
from tests.support.slurm import slurm


def test_each_pattern_leads_to_the_jobs_own_output():
    with slurm() as lab:
        lab.run("mkdir", "-p", "runs/a", "odd%j", user="daemon")
        every_letter = "%j_%J_%A_%a_%x_%u_%n_%s_%t_%%j_%z"
        if lab.version >= (26, 5):  # before that, %N is the host's name, which here is not the node's
            every_letter += "_%N_%b_%r"
        cases = [
            [],
            ["--array=13"],
            ["--array=13-14", "--output=%A_%3a_%j"],
            [f"--output={every_letter}"],
            ["--output=%5j_%03A_%20j_%9x_%3t"],
            ["--output=plain\\%j_%x"],
            ["--output=runs/%x.out", "--job-name=a/b%j"],
            [f"--chdir={lab.work}/odd%j"],
            [f"--output={lab.work}/runs/out-%j", "--error=err-%j"],
        ]
        script = "echo out-$SLURM_JOB_ID; echo err-$SLURM_JOB_ID >&2"
        lab.wait_ended(*(lab.submit("--gres=gpu:1", *options, script=script) for options in cases))

        with installed(**lab.rest_settings(), GPUSTATS_LOG_ROOTS=str(lab.work)) as product, product.serving():
            product.run("sync-jobs")
            jobs = product.jobs()
            assert len(jobs) == len(cases) + 1
            for job in jobs:
                assert f"out-{job['jobId']}\n" in product.get(f"/api/v1/jobs/{job['id']}/log")["text"]
                assert f"err-{job['jobId']}\n" in product.get(f"/api/v1/jobs/{job['id']}/log?stream=stderr")["text"]

            login_node = {"GPUSTATS_URL": product.url, "GPUSTATS_TOKEN": product.new_token("daemon", "user")}
            assert product.run("logs", "1", **login_node) == product.run("logs", "1") == "out-1\nerr-1\n"
            login_node["GPUSTATS_TOKEN"] = product.new_token("auditor", "viewer")
            assert "owner and admins" in product.attempt("logs", "1", **login_node).stderr
