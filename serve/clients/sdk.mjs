// TypeSafe's JavaScript SDK: npm install
//
// TYPESAFE_BASE_URL=http://127.0.0.1:8000 TYPESAFE_API_KEY=local node sdk.mjs

import { choice, TypeSafeClient } from "@typesafe-ai/sdk";

const baseURL = process.env.TYPESAFE_BASE_URL;
if (!baseURL) throw new Error("Set TYPESAFE_BASE_URL, or the state would go to the hosted service.");

const { answers } = await new TypeSafeClient({ baseURL }).systemOne({
  state: "I was charged twice this month.",
  questions: {
    team: choice("Who should take this?", { billing: "Charges and refunds", technical: "Faults" }),
  },
});
console.log(answers.team.choice, answers.team.probabilities);
