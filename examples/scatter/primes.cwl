cwlVersion: v1.2
class: Workflow
label: Prime census
doc: Counts the primes below a limit, block by block, and finds the widest gap between two of them.
requirements:
  ScatterFeatureRequirement: {}
  InlineJavascriptRequirement: {}
inputs:
  limit: {type: long, default: 100000000}
  block: {type: long, default: 5000000}
outputs:
  report: {type: File, outputSource: gather/report}
steps:
  split:
    in: {limit: limit, block: block}
    out: [starts, ends]
    run:
      class: ExpressionTool
      inputs: {limit: long, block: long}
      outputs: {starts: "long[]", ends: "long[]"}
      expression: |
        ${
          var starts = [], ends = [];
          for (var at = 0; at < inputs.limit; at += inputs.block) {
            starts.push(at);
            ends.push(Math.min(at + inputs.block, inputs.limit));
          }
          return {starts: starts, ends: ends};
        }
  sieve:
    in: {start: split/starts, end: split/ends}
    scatter: [start, end]
    scatterMethod: dotproduct
    out: [census]
    run:
      class: CommandLineTool
      baseCommand: python3
      inputs:
        script: {type: File, default: {class: File, path: sieve.py}, inputBinding: {position: 1}}
        start: {type: long, inputBinding: {position: 2}}
        end: {type: long, inputBinding: {position: 3}}
      stdout: census.json
      outputs: {census: stdout}
  gather:
    in: {blocks: sieve/census}
    out: [report]
    run:
      class: CommandLineTool
      baseCommand: python3
      inputs:
        script: {type: File, default: {class: File, path: gather.py}, inputBinding: {position: 1}}
        blocks: {type: "File[]", inputBinding: {position: 2}}
      stdout: primes.txt
      outputs: {report: stdout}
