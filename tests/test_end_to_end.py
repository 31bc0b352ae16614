from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def test_the_sum_runs_across_two_apps_and_survives_a_restart(each_site):
    server = each_site.serve(EXAMPLES)
    answer = each_site.http("POST", "/api/v1/workflows/sum/runs?wait=60")
    assert (answer.status, answer.json["state"]) == (201, "succeeded")
    results = {name: node["result"] for name, node in answer.json["nodes"].items()}
    assert results == {"job_a": "1", "job_b": "2", "job_c": "3"}

    server.terminate()
    assert server.wait() == 0
    assert each_site.processes() == []
    each_site.serve()
    assert each_site.http("GET", f"/api/v1/runs/{answer.json['id']}").json == answer.json
